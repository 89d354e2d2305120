# yaml-language-server: $schema=study.schema.json
# Finds and outlines lesions in whole breast ultrasound images. The study to start from.
dataset: breast-ultrasound
model:
  name: unet-convnext
image_size: 192
rounds: 26
batch_size: 8
augmentation: strong
optimizer:
  learning_rate: 0.001
  backbone_factor: 0.1
  max_gradient_norm: 1
