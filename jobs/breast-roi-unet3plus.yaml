# yaml-language-server: $schema=study.schema.json
# Paper 1: UNet3+ on regions cut around each lesion with its true mask. See docs/papers.md.
dataset: breast-ultrasound
model: {name: unet3plus, width: 32}
colour: false
image_size: 128
rounds: 12
epochs: 2
batch_size: 10
strategy: fedbn
fine_tune_epochs: 2
augmentation: perspective
segmentation:
  roi_margin: 30
  loss: focal-ssim-iou
  gmm: true
