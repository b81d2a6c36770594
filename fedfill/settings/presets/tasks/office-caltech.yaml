# Office-Caltech-10, with the settings of the Flick paper. We know of no copy on the Hub, so lay
# it out as data/office-caltech/DOMAIN/CLASS/.
rounds: 150
model: {name: resnet10t.c3_in1k, image_size: 224}
training: {epochs: 5, batch_size: 32, learning_rate: 0.01, momentum: 0.9, weight_decay: 4e-5}
data:
  train: data/office-caltech
clients: {count: 8, per_round: 4, partition: dirichlet, alpha: 0.05, within_domains: true}
flick: {retrieval_threshold: 0.7, accuracy_threshold: 0.8}
recipes:
  feddyn:
    training: {dynamic: 0.01}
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
