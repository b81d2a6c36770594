"""Finding images by text."""

from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from fedfill.apps.inspection.embeddings import Embeddings


def by_words(frame: pd.DataFrame, text: str) -> pd.DataFrame:
    """The images whose id, class and prompt hold every word of the text, in any case."""
    described = (frame["id"] + " " + frame["label"] + " " + frame["prompt_written"]).str.lower()
    for word in text.lower().split():
        described = described[described.str.contains(word, regex=False)]
    return frame.loc[described.index].reset_index(drop=True)


def by_picture(frame: pd.DataFrame, text: str, embeddings: "Embeddings") -> pd.DataFrame:
    """All images, those first that the scorer finds most like the text."""
    scored = frame.assign(score=embeddings.likeness(frame, text) if len(frame) else 0.0)
    return scored.sort_values("score", ascending=False, kind="stable", ignore_index=True)
