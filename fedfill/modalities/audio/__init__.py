"""Sound clips."""
