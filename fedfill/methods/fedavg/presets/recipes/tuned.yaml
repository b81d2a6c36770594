# The strongest that we know without synthetic data. A task may tune it further under `recipes`.
means: [tuning.enabled]
method: fedavg
tuning:
  enabled: true
training:
  clip_norm: 5
  label_smoothing: 0.05
  augmentation: {chance: 0.5}
server:
  weighting: root
warm_start:
  enabled: false
