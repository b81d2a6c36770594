"""The Prefect flows: one for a run, and one round flow per method."""
