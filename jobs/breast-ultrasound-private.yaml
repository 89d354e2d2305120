# yaml-language-server: $schema=study.schema.json
# A linear classifier under differential privacy. It can also answer encrypted requests.
task: classification
dataset: breast-ultrasound
labels: [normal, benign, malignant]
model: {name: convnext_tiny.fb_in22k, frozen: true}
colour: false
image_size: 160
rounds: 10
epochs: 3
batch_size: 64
optimizer: {learning_rate: 0.01}
privacy: {epsilon: 8, delta: 0.00001}
