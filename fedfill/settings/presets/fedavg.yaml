# Recipe: plain federated averaging.
method: fedavg
tuning:
  enabled: false
