# yaml-language-server: $schema=study.schema.json
# BreakHis in colour, scored by magnification: paper 3's baselines.
task: classification
dataset: breakhis
labels: [benign, malignant]
strata: [40x, 100x, 200x, 400x]
colour: true
# The others are vgg19.tv_in1k, and inception_v3.tv_in1k with image_size: 299.
model: {name: resnet50.a1_in1k}
image_size: 224
rounds: 20
augmentation: any-way-up
balance: oversample
optimizer: {learning_rate: 0.001, backbone_factor: 0.3}
split: {validation: 0.1, test: 0.1}
