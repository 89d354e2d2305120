# yaml-language-server: $schema=study.schema.json
# What `fedscan demo` runs on its three synthetic hospitals.
dataset: phantoms
model: {name: unet, width: 8}
image_size: 64
rounds: 10
epochs: 2
batch_size: 8
optimizer: {learning_rate: 0.004}
split: {test: 0.35}
baselines: true
