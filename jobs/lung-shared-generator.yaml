# yaml-language-server: $schema=study.schema.json
# Paper 4: one generator for CT, X-ray and PET, averaged by the sites in turn.
task: generation
dataset: lung
sites: [ct, pet, xray]
labels: [other, nodule]
topology: serverless
model: {name: shared-generator, width: 24}
image_size: 64
rounds: 60
batch_size: 32
optimizer: {learning_rate: 0.0012, weight_decay: 0}
