# DomainNet's ten commonest classes, with the settings of the Flick paper.
rounds: 150
model: {name: resnet18.a1_in1k, image_size: 224}
training: {epochs: 5, batch_size: 64, learning_rate: 0.01, momentum: 0.9, weight_decay: 4e-5}
data:
  train: hub:wltjr1007/DomainNet:train
  commonest_classes: 10
clients: {count: 100, per_round: 20, partition: dirichlet, alpha: 0.1, within_domains: true}
flick: {retrieval_threshold: 0.8, accuracy_threshold: 0.9}
recipes:
  tuned:
    training:
      augmentation: {flip: 0.5}
  best:
    training: {epochs: 1, batch_size: 32, learning_rate: 0.01}
    warm_start:
      augmentation: {flip: 0.5}
  fedmgp:  # the paper's protocol
    fedmgp: {novel_classes: true, shots: 16}
    training:
      augmentation: {flip: 0.5}
