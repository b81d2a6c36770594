# FedMGP: groups of text and visual prompts on a frozen CLIP, with the paper's settings.
method: fedmgp
rounds: 10
training:
  epochs: 2
  batch_size: 8
  learning_rate: 0.001
  momentum: 0.9
  weight_decay: 5e-4
  augmentation: {chance: 1, crop: 0.92, flip: 0.5, shift: 0, warp: 0}
