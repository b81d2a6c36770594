# Plain federated averaging.
means: [tuning.enabled]
method: fedavg
tuning:
  enabled: false
warm_start:
  enabled: false
