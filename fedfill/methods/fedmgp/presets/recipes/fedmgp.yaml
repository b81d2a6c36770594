# FedMGP: groups of text and visual prompts on a frozen CLIP, with the paper's optimiser.
# Its protocol, which leaves most of the data out, is in the benchmarks' tasks.
means: [method]
method: fedmgp
rounds: 10
training:
  epochs: 2
  batch_size: 8
  learning_rate: 0.001
  momentum: 0.9
  weight_decay: 5e-4
  augmentation: {chance: 1, crop: 0.92, shift: 0, warp: 0}
