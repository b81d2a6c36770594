# CIFAR-10, with a small CNN where a recipe brings no backbone. Without a GPU, set generator.gallery.
recipe: best
rounds: 40
data:
  train: hub:uoft-cs/cifar10:train
  test: hub:uoft-cs/cifar10:test
clients: {count: 20, per_round: 4, partition: dirichlet, alpha: 0.1}
model: {name: small-cnn, image_size: 32}
training: {epochs: 2, batch_size: 32}
# What follows was chosen on validation data; see docs/results.md.
warm_start: {images: 6000, steps: 3000, learning_rate: 0.003}
recipes:
  tuned:
    training:
      batch_size: 16
      learning_rate: 0.04
      momentum: 0.75
      decay_rounds: 40
      weight_decay: 0.002
      clip_norm: 2
      label_smoothing: 0.03
      freeze_norm_after: 10
      augmentation: {chance: 0.5, shift: 0.09, warp: 0.05, flip: 0.5}
    server: {learning_rate: 1.4, momentum: 0.5}
  best:
    training: {epochs: 1, batch_size: 32, learning_rate: 0.01}
    warm_start: {images: 2000}
  fedmgp:  # the paper's protocol
    fedmgp: {novel_classes: true, shots: 16}
    training:
      augmentation: {flip: 0.5}
