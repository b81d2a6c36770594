"""Differential privacy for what leaves a client, and an audit of what captions give away."""
