"""What a run stores: its folder, history, pool, privacy budgets and promotions."""
