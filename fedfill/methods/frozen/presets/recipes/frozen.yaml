# A head on a frozen backbone, solved in one round. It generates nothing, and trains nothing else.
means: [frozen.enabled, model.trains, tuning.enabled, warm_start.enabled]
method: fedavg
rounds: 1
frozen:
  enabled: true
model: {name: facebook/dinov2-small, image_size: 168, trains: nothing}
tuning:
  enabled: false
warm_start:
  enabled: false
