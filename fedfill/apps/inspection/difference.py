"""What sets two versions apart, be they rounds of one run or of two."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from fedfill.apps.inspection.catalog import Catalog
from fedfill.settings.files import flatten


@dataclass(frozen=True)
class Difference:
    added: pd.DataFrame
    removed: pd.DataFrame
    by_class: pd.DataFrame  # label, before, added, removed, after
    settings: dict[str, tuple[Any, Any]]
    accuracy: tuple[float | None, float | None]

    @classmethod
    def between(cls, old: Catalog, old_round: int, new: Catalog, new_round: int) -> Self:
        before, after = old.images(old_round), new.images(new_round)
        added = after[~after["id"].isin(before["id"])].reset_index(drop=True)
        removed = before[~before["id"].isin(after["id"])].reset_index(drop=True)
        labels = list(dict.fromkeys(old.record.classes.names + new.record.classes.names))
        parts = {"before": before, "added": added, "removed": removed, "after": after}
        counts = {
            name: part["label"].value_counts().reindex(labels, fill_value=0)
            for name, part in parts.items()
        }
        was, now = (flatten(each.folder.settings().model_dump()) for each in (old, new))
        return cls(
            added=added,
            removed=removed,
            by_class=pd.DataFrame(counts).reset_index(),
            settings={k: (was.get(k), now.get(k)) for k in was | now if was.get(k) != now.get(k)},
            accuracy=(
                old.folder.manifest(old_round).accuracy,
                new.folder.manifest(new_round).accuracy,
            ),
        )
