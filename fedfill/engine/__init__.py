"""What runs any method: a round's steps, the ways to its clients, and the commit."""
