"""The solved head, where a sample may have any number of labels.

Each label gets a ridge regression on the same second moments, whose direction is that of a
discriminant between the samples with it and those without. Clients then count their held-out
scores in bins, from which the shrinkage, the calibration and the thresholds follow.
"""
