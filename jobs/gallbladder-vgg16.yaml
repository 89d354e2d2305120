# yaml-language-server: $schema=study.schema.json
# Paper 5: its dense head on a frozen VGG16, each site alone against FedAvg.
task: classification
dataset: gallbladder
labels:
  - gallstones
  - abdomen and retroperitoneum
  - cholecystitis
  - membranous and gangrenous cholecystitis
  - perforation
  - polyps and cholesterol crystals
  - adenomyomatosis
  - carcinoma
label_map: {various causes of gallbladder wall thickening: ignore}
model: {name: vgg16.tv_in1k, frozen: true, head: dense}
colour: false
image_size: 224
rounds: 10
epochs: 20
batch_size: 32
augmentation: none
balance: undersample
optimizer: {learning_rate: 0.001, weight_decay: 0}
split: {validation: 0.1, test: 0.2}
baselines: true
