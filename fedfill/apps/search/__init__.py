"""A search over settings, by Optuna, on the clients' validation data."""
