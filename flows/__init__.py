"""The Prefect flows: of a run, a round, a schedule, a comparison and a probe."""
