"""The run folder, and the formats in it."""
