"""From captions to prompts to samples, within the budgets, for any method that has some drawn."""
