"""Recipes side by side, over seeds and settings, with a verdict on synthetic data."""
