# Recipe: the strongest that we know without synthetic data. The task sets how it is tuned.
method: fedavg
tuning:
  enabled: true
