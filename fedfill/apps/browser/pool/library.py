"""What the page asks of a run. Nothing here knows about the screen."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from fedfill.apps.browser.grid import Sheet, Tile
from fedfill.apps.browser.scatter import Layout
from fedfill.apps.browser.view import View
from fedfill.apps.curation.ban import list_bans
from fedfill.apps.inspection import search
from fedfill.apps.inspection.catalog import Catalog
from fedfill.base.errors import require_known
from fedfill.report.thumbnails import Preview
from fedfill.runs.run_folder import PURGES_FOLDER, RunFolder

if TYPE_CHECKING:
    from fedfill.apps.inspection.embeddings import Embeddings


class Library:
    def __init__(self, run: str | Path, scorer: str | None) -> None:
        self._folder = RunFolder.existing(run)
        self._catalog = lru_cache(maxsize=1)(lambda *state: Catalog(self._folder))
        self._embeddings = lru_cache(maxsize=1)(lambda catalog: _embeddings(catalog, scorer))
        self._folder.require_round(1)
        self.catalog().images()  # a damaged file is named here, not in a blank page

    def catalog(self) -> Catalog:
        """The same one until a round ends or a purge happens."""
        return self._catalog(self._folder.rounds_done(), *(self._folder / PURGES_FOLDER).names())

    def embeddings(self) -> "Embeddings":
        return self._embeddings(self.catalog())

    def select(self, number: int, view: View) -> pd.DataFrame:
        """The newest first, or the best match."""
        frame = self._filtered(number, view)
        if view.by_picture and view.text.strip():
            return search.by_picture(frame, view.text, self.embeddings())
        return frame

    def hidden(self, number: int, view: View, shown: int) -> int:
        """How many more the filters would find among those that have left."""
        return len(self._filtered(number, view.model_copy(update={"everything": True}))) - shown

    def _filtered(self, number: int, view: View) -> pd.DataFrame:
        frame = self.catalog().images(
            number,
            everything=view.everything or bool(view.ban),
            label=view.label,
            client=view.client,
            flag=view.flag,
        )[::-1]
        if view.ban:
            bans = {row["id"]: row for row in list_bans(self.catalog()).to_dict("records")}
            require_known("ban", view.ban, bans)
            frame = frame[frame["id"].isin([*bans[view.ban]["images"], *bans[view.ban]["covers"]])]
        if view.text.strip() and not view.by_picture:
            return search.by_words(frame, view.text)
        return frame

    def sheet(self, frame: pd.DataFrame, page: int, only_here: Collection[str] = ()) -> Sheet:
        def tiles(rows: slice) -> list[Tile]:
            return self.tiles(frame.iloc[rows], only_here)

        return Sheet.of(frame["id"].tolist(), page, tiles)

    def tiles(self, frame: pd.DataFrame, only_here: Collection[str] = ()) -> list[Tile]:
        tiles = []
        for s, row in zip(self.catalog().samples(frame), frame.to_dict("records"), strict=True):
            marks = {"banned": row["banned"], "only here": s.id in only_here}
            mark = next(filter(marks.get, marks), "" if row["in_pool"] else "left")
            note, finding = f"round {s.round}", row.get("finding", "")
            tiles.append(Tile(s.id, s.label, note, s.prompt, Preview.of(s), mark, finding))
        return tiles

    def layout(self, frame: pd.DataFrame) -> Layout:
        ids, labels = frame["id"].tolist(), frame["label"].tolist()
        return Layout.of(ids, labels, lambda rows: self.embeddings().of(frame.iloc[rows]))

    def audit(self) -> None:
        from fedfill.apps.inspection.audit import audit

        audit(self.catalog(), None, self.embeddings(), real=None)


def _embeddings(catalog: Catalog, scorer: str | None) -> "Embeddings":
    from fedfill.apps.inspection.embeddings import Embeddings

    return Embeddings(catalog, scorer)
