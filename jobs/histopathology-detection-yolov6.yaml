# yaml-language-server: $schema=study.schema.json
# Paper 3 on BreakHis: each image is one box of its class, scored by magnification.
task: detection
dataset: breakhis
labels: [benign, malignant]
strata: [40x, 100x, 200x, 400x]
colour: true
model: {name: yolov6-n, backbone: resnet18.a1_in1k}
image_size: 224
rounds: 20
warm_up_passes: 1
pruning: {keep: 0.5, blocks: 0.25}
ensemble: true
augmentation: any-way-up
balance: oversample
optimizer: {learning_rate: 0.002, backbone_factor: 0.3, max_gradient_norm: 1}
split: {validation: 0.1, test: 0.1}
