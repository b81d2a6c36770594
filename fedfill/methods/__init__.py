"""The methods, as plain functions over explicit state."""
