"""Finding images by text."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a site has no pandas, and searches by `words` too
    import pandas as pd

    from fedfill.apps.inspection.embeddings import Embeddings

WORD = re.compile(r"[^\W_]+")
ID_START = re.compile(r"[0-9a-f]{6,}")  # anything shorter would be found by chance


def words(text: str) -> set[str]:
    return set(WORD.findall(text.casefold()))


def by_words(frame: "pd.DataFrame", text: str) -> "pd.DataFrame":
    """The images whose class and prompt hold every word of the text, or whose id starts with it."""
    wanted, described = words(text), frame["label"] + " " + frame["prompt_written"]
    found = described.isin([each for each in described.unique() if set() < wanted <= words(each)])
    if ID_START.fullmatch(start := text.strip().lower()):
        found |= frame["id"].str.startswith(start)
    return frame[found].reset_index(drop=True)


def by_picture(frame: "pd.DataFrame", text: str, embeddings: "Embeddings") -> "pd.DataFrame":
    """All images, those first that the scorer finds most like the text."""
    scored = frame.assign(score=embeddings.likeness(frame, text) if len(frame) else 0.0)
    return scored.sort_values("score", ascending=False, kind="stable", ignore_index=True)
