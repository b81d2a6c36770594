# `tuned`, with as much synthetic data as the clients' validation images show to be of use.
means: [warm_start.enabled, warm_start.guarded]
builds_on: tuned
warm_start:
  enabled: true
  guarded: true
  augmentation: {chance: 0.75, jitter: 0.2}
rehearsal:
  steps: 25
