"""What runs at a real site: its policy, its images, and the log of all that it sends."""
