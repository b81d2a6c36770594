"""A run's history: a Git and DVC repository of its own, with one tagged version per round.

This is the only package that imports DVC.
"""
