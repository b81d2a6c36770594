"""From captions to checked prompts."""
