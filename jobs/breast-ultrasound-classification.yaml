# yaml-language-server: $schema=study.schema.json
# Calls a breast ultrasound image normal, benign or malignant. The classifier to start from.
task: classification
dataset: breast-ultrasound
labels: [normal, benign, malignant]
model: {name: convnext_tiny.fb_in22k, stages: 3, head: attention, drop_path: 0.2}
colour: false
image_size: 192
rounds: 20
batch_size: 8
augmentation: strong
optimizer: {learning_rate: 0.001, backbone_factor: 0.15, max_gradient_norm: 1}
