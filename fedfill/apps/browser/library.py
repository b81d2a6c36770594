"""What the browser's pages ask of a run. Nothing here knows about the screen."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fedfill.apps.inspection import search
from fedfill.apps.inspection.catalog import Catalog
from fedfill.runs.run_folder import PURGES_FOLDER, RunFolder

if TYPE_CHECKING:
    from fedfill.apps.inspection.embeddings import Embeddings

MAX_MAPPED = 1500
MIN_MAPPED = 5


@dataclass(frozen=True)
class Query:
    label: str | None
    client: str | None
    flag: str | None
    text: str
    by_picture: bool
    everything: bool


class Library:
    def __init__(self, run: str | Path, scorer: str | None) -> None:
        self._folder = RunFolder.existing(run)
        self._catalog = lru_cache(maxsize=1)(lambda *state: Catalog(self._folder))
        self._embeddings = lru_cache(maxsize=1)(lambda catalog: _embeddings(catalog, scorer))

    def catalog(self) -> Catalog:
        """The same one until a round ends or a purge happens."""
        return self._catalog(self._folder.rounds_done(), *(self._folder / PURGES_FOLDER).names())

    def embeddings(self) -> "Embeddings":
        return self._embeddings(self.catalog())

    def select(self, number: int, query: Query) -> pd.DataFrame:
        """The newest first, or the best match."""
        frame = self.catalog().images(
            number,
            everything=query.everything,
            label=query.label,
            client=query.client,
            flag=query.flag,
        )[::-1]
        if not query.text.strip():
            return frame
        if query.by_picture:
            return search.by_picture(frame, query.text, self.embeddings())
        return search.by_words(frame, query.text)

    def place(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Up to MAX_MAPPED of the images, each with an x and a y: t-SNE of their vectors."""
        from sklearn.manifold import TSNE

        chosen = frame.sample(min(len(frame), MAX_MAPPED), random_state=0).sort_values("round")
        layout = TSNE(perplexity=min(30, len(chosen) / 3), max_iter=500, random_state=0)
        x, y = np.round(layout.fit_transform(self.embeddings().of(chosen)).T.astype(float), 3)
        return chosen.assign(x=x, y=y)

    def audit(self) -> None:
        from fedfill.apps.inspection.audit import audit

        audit(self.catalog(), None, self.embeddings(), real=None)


def _embeddings(catalog: Catalog, scorer: str | None) -> "Embeddings":
    from fedfill.apps.inspection.embeddings import Embeddings

    return Embeddings(catalog, scorer)
