"""The one map between class names and indices that a whole run uses."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedfill.base.errors import InputError
from fedfill.data.entry import Entry
from fedfill.data.labels import Labels
from fedfill.data.names import refuse_twins, tidy_name

MAX_CLASSES, MAX_LABELS = 10_000, 1_000

logger = logging.getLogger(__name__)


class ClassMap(BaseModel):
    model_config = ConfigDict(frozen=True)

    names: tuple[str, ...]
    descriptions: dict[str, str] = {}
    multi_label: bool = Field(False, exclude_if=lambda several: not several)

    @classmethod
    def from_labels(
        cls,
        labels: Iterable[str],
        listed: Mapping[str, str | None],
        fewest: int = 2,
        multi_label: bool = False,
    ) -> Self:
        """Classes in the order that `listed` gives, then the others alphabetically."""
        found, most = sorted(set(labels)), MAX_LABELS if multi_label else MAX_CLASSES
        if not fewest <= len(found) <= most:
            raise InputError(
                f"The data must have {fewest} to {most:,} classes, not {len(found):,}."
            )
        refuse_twins("classes", found, meant=set(map(tidy_name, listed)))
        listed = {tidy_name(name): text for name, text in listed.items()}
        if absent := [name for name in listed if name not in found]:
            logger.warning("data.classes names classes that the data lacks: %s", ", ".join(absent))
        names = tuple(dict.fromkeys([*(name for name in listed if name in found), *found]))
        descriptions = {name: text for name in names if (text := listed.get(name))}
        return cls(names=names, descriptions=descriptions, multi_label=multi_label)

    def __len__(self) -> int:
        return len(self.names)

    def subject(self, name: str) -> str:
        """How prompts speak of the class."""
        return self.descriptions.get(name, name.replace("_", " "))

    def indices(self, labels: Sequence[str], source: str) -> NDArray[np.int64]:
        index = {name: position for position, name in enumerate(self.names)}
        if unknown := sorted(set(labels) - index.keys()):
            raise InputError(
                f"{source} has labels that training never saw: {', '.join(unknown[:20])}."
                f" The classes are: {', '.join(self.names[:20])}."
            )
        return np.array([index[label] for label in labels], dtype=np.int64)

    def labels_of(self, entries: Sequence[Entry], source: str) -> Labels:
        indices = self.indices([name for entry in entries for name in entry.classes], source)
        if not self.multi_label:
            return indices
        labels = np.zeros((len(entries), len(self)), np.int64)
        labels[np.arange(len(entries)).repeat([len(e.classes) for e in entries]), indices] = 1
        return labels
