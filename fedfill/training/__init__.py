"""Classifiers: building, local training, aggregation, evaluation and export."""
