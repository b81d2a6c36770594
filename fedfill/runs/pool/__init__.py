"""Synthetic samples, where each came from, and which of them are in the pool."""
