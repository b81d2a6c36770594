"""Scheduled runs. Each adds a stint of rounds to one run folder, and may promote its model."""
