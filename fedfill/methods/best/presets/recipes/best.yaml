# `frozen` or else `tuned`, then synthetic data and training on, as far as clients' data favours.
means: [warm_start.enabled, warm_start.guarded]
builds_on: tuned
model: {name: facebook/dinov2-small, image_size: 168, trains: auto}
warm_start:
  enabled: true
  guarded: true
  augmentation: {chance: 0.75, jitter: 0.2}
rehearsal:
  steps: 25
