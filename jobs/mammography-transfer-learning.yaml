# yaml-language-server: $schema=study.schema.json
# Paper 2: a head on frozen ImageNet features, averaged at three edges and then in the cloud.
task: classification
dataset: mammography
# For two classes: labels: [normal, abnormal], with label_map: {benign: abnormal, malignant: abnormal}.
labels: [normal, benign calcification, benign mass, malignant calcification, malignant mass]
model: {name: densenet121.tv_in1k, frozen: true, head: mlp}
colour: false
image_size: 224
classification: {patch_size: 598}
balance: smote
topology: edges
edges: 3
edge_rounds: 5
rounds: 4
epochs: 3
batch_size: 32
optimizer: {learning_rate: 0.0003}
split: {validation: 0.1, test: 0.1}
