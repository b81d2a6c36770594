"""A run's images as a table, as of any round. Pictures are read only when they are asked for."""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Self

import pandas as pd
import pyarrow as pa

from fedfill.apps.inspection.flags import flagged
from fedfill.base.errors import InputError, require_known
from fedfill.runs.pool.bans import Bans, Drawn, erased_images, prompt_digest
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.pool.samples import SCHEMAS, Sample, SampleKey, read_samples, read_table
from fedfill.runs.run_folder import RunFolder, pool_file

CHUNK = 500


class Catalog:
    """It remembers what it has read, so make a new one after a round or a purge."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.record, self.latest = folder, folder.record(), folder.rounds_done()
        self.kind = self.record.data_kind
        if self.kind.name not in SCHEMAS:
            raise InputError(f"{folder.url} has no pool: its clients exchange only text.")
        self.schema = SCHEMAS[self.kind.name]
        self._listed = [n for n in self.schema.names if n not in (self.kind.name, "captions")]
        self._erased = erased_images(folder)
        self._change = cache(lambda number: folder.manifest(number).pool)
        self._table = cache(lambda number: read_table(folder, number, self._listed))
        self._as_of = lru_cache(maxsize=4)(self._build)
        self.drawn = cache(self._by_prompt)

    @classmethod
    def of(cls, run: str | Path) -> Self:
        return cls(RunFolder.existing(run))

    def round(self, number: int | None) -> int:
        """The latest round, unless another is asked for."""
        if number is not None:
            self.folder.require_round(number)
        return self.latest if number is None else number

    def images(
        self,
        number: int | None = None,
        *,
        everything: bool = False,
        label: str | None = None,
        client: str | None = None,
        flag: str | None = None,
    ) -> pd.DataFrame:
        """The pool after a round, or with `everything` all images drawn by then. Oldest first.

        Clients train on what the cap has dropped, so a `client` or a `flag` finds that too.
        """
        frame = self._as_of(self.round(number))
        keep = frame["in_pool"] | everything
        if client is not None or flag is not None:
            keep |= frame["withdrawn_in_round"].isna()
        if label is not None:
            require_known("class", label, self.record.classes.names)
            keep &= frame["label"] == label
        if client is not None:
            require_known("client", client, list(self.folder.holdings()))
            keep &= frame["clients"].map(lambda holders: client in holders).astype(bool)
        if flag is not None:
            frame = frame.assign(finding=frame["id"].map(flagged(self.folder, flag).get))
            keep &= frame["finding"].notna()
        chosen = frame[keep].reset_index(drop=True)
        banned = set[str]().union(*self.covered(Bans.read(self.folder)).values())
        return chosen.assign(banned=chosen["id"].isin(banned))  # today, whichever round it is of

    def covered(self, bans: Bans) -> dict[str, set[str]]:
        """By standing ban, the images that it keeps out."""
        return bans.covered(self.drawn() if bans.prompts() else {})

    def find(self, ids: Sequence[str], number: int | None = None) -> pd.DataFrame:
        """The images with these ids, in this order. The start of an id will do."""
        frame = self.images(number, everything=True)
        rows = pd.Index(frame["id"]).get_indexer(list(ids))
        for place in (rows < 0).nonzero()[0]:
            rows[place] = self._by_start(frame, ids[place], number)
        return frame.iloc[rows].reset_index(drop=True)

    def samples(self, frame: pd.DataFrame) -> list[Sample]:
        rows = frame[["id", "label", "round"]].to_dict("records")
        return read_samples(self.folder, (SampleKey(**row) for row in rows))

    def _by_start(self, frame: pd.DataFrame, start: str, number: int | None) -> int:
        matches = frame.index[frame["id"].str.startswith(start)] if start else []
        if len(matches) > 1:
            raise InputError(
                f"The ids of {len(matches)} images start with {start}. Give more of it."
            )
        if len(matches) == 0:
            why = (
                "A purge erased it."
                if start in self._erased
                else "`fedfill pool list` has the ids."
            )
            when = f" by round {number}" if number else ""
            raise InputError(f"{self.folder.url} has no image {start}{when}. {why}")
        return matches[0]

    def _build(self, number: int) -> pd.DataFrame:
        ledger, tables = Ledger(), [self.schema.empty_table().select(self._listed)]
        for each in range(1, number + 1):
            ledger.apply(change := self._change(each))
            if change.added:
                tables.append(table := self._table(each))
                if (
                    set(table["id"].to_pylist()) - self._erased
                    != change.added.keys() - self._erased
                ):
                    raise self.folder.damaged(pool_file(each), "Its manifest lists other images.")
        frame = pa.concat_tables(tables).to_pandas().astype({"steps": "Int64", "size": "Int64"})
        frame = frame[~frame["id"].isin(self._erased)]
        lives = [ledger.lives[each] for each in frame["id"].tolist()]
        return frame.assign(
            clients=pd.Series([list(life.holders) for life in lives], frame.index, object),
            reused=pd.array([life.reused for life in lives], "int64"),
            left_in_round=pd.array([life.left for life in lives], "Int64"),
            withdrawn_in_round=pd.array([life.withdrawn for life in lives], "Int64"),
            in_pool=lambda rows: rows["left_in_round"].isna(),
        )

    def _by_prompt(self) -> Drawn:
        """As written, and as shortened for the generator."""
        frame, drawn = self._as_of(self.latest), dict[str, set[str]]()
        for form in ("prompt", "prompt_written"):
            for each, prompt in zip(frame["id"].tolist(), frame[form].tolist(), strict=True):
                drawn.setdefault(prompt_digest(prompt), set()).add(each)
        return drawn


def chunks(frame: pd.DataFrame) -> list[pd.DataFrame]:
    """Parts small enough to hold with their pictures."""
    return [frame.iloc[start : start + CHUNK] for start in range(0, len(frame), CHUNK)]
