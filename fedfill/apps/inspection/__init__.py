"""Looking into a run's pool. `fedfill.Pool` is the way in."""
