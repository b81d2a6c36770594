"""Finding images by text."""

import re
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from fedfill.apps.inspection.embeddings import Embeddings

WORD = re.compile(r"[^\W_]+")
ID_START = re.compile(r"[0-9a-f]{6,}")  # anything shorter would be found by chance


def by_words(frame: pd.DataFrame, text: str) -> pd.DataFrame:
    """The images whose class and prompt hold every word of the text, or whose id starts with it."""
    found = has_words(frame["label"] + " " + frame["prompt_written"], text)
    if ID_START.fullmatch(start := text.strip().lower()):
        found |= frame["id"].str.startswith(start)
    return frame[found].reset_index(drop=True)


def has_words(described: pd.Series, text: str) -> pd.Series:
    """Whole ones, in any case and order."""
    wanted = set(WORD.findall(text.casefold()))
    hits = [each for each in described.unique() if wanted <= set(WORD.findall(each.casefold()))]
    return described.isin(hits if wanted else [])


def by_picture(frame: pd.DataFrame, text: str, embeddings: "Embeddings") -> pd.DataFrame:
    """All images, those first that the scorer finds most like the text."""
    scored = frame.assign(score=embeddings.likeness(frame, text) if len(frame) else 0.0)
    return scored.sort_values("score", ascending=False, kind="stable", ignore_index=True)
