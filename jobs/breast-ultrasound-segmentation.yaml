# yaml-language-server: $schema=study.schema.json
# Finds and outlines lesions in whole breast ultrasound images. The study to start from.
dataset: breast-ultrasound
model:
  name: unet-dinov2
colour: false
image_size: 224
rounds: 24
batch_size: 8
augmentation: strong
optimizer:
  learning_rate: 0.001
  backbone_factor: 0.1
  max_gradient_norm: 1
