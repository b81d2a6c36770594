"""Reading what `fedfill evaluate --json` prints."""


def right_of_all(scored):
    """How many samples were right and how many there were, with those that were trained on."""
    parts = [scored, scored["trained_on"]]
    return round(sum(p["accuracy"] * p["count"] for p in parts)), sum(p["count"] for p in parts)
