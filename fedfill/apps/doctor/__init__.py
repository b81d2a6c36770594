"""Trying a machine and its services for real, before a run depends on them."""
