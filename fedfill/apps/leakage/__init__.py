"""What a site's captions give away."""
