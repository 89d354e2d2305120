# yaml-language-server: $schema=study.schema.json
# Paper 3: YOLOv6 puts boxes around breast lesions, and is pruned a third of the way through.
task: detection
dataset: breast-ultrasound
labels: [normal, benign, malignant]
model: {name: yolov6-n, backbone: resnet18.a1_in1k}
colour: false
image_size: 192
rounds: 48
batch_size: 12
warm_up_passes: 1
pruning: {keep: 0.4, blocks: 0.5}
ensemble: true
augmentation: strong
balance: oversample
optimizer: {learning_rate: 0.0015, backbone_factor: 0.6, max_gradient_norm: 1}
