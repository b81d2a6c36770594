"""The spine that all methods share: a run, its rounds, its clients and how they are reached."""
