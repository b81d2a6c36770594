"""What `fedfill init` finds out, and what it writes."""
