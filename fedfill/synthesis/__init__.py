"""Captioners, prompt writers, embedders and generators, each behind a small Protocol."""
