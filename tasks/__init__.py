"""One thin Prefect task per step. Tasks pass keys of files in the run folder, never data."""
