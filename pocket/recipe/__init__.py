"""Trains the demo's pocket models on rendered fonts. Each module with a `main` is a DVC stage."""
