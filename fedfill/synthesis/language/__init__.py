"""The one way to a language model, here or behind an endpoint."""
