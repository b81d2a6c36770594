"""usage/RUN.parquet: the samples that a run trained, validated and tested on, by their content.

A list names no file and no patient. It still shows whether a given picture was used, so it stays
where it is written: in a run's folder or a site's state, and in no history, copy or model.
"""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fedfill.data.apart import Reserved
from fedfill.data.dataset import Samples
from fedfill.data.entry import Side
from fedfill.runs.pool.samples import sealed_table
from fedfill.storage.store import Store
from fedfill.training.blueprints import Blueprint

USAGE_FOLDER = "usage"
FORMAT_KEY, FORMAT = b"fedfill.format", b"1"
BLUEPRINT_KEY = b"fedfill.blueprint"  # which says how a file is read to get its digest
SCHEMA = pa.schema(
    {"digest": pa.string(), "part": pa.string(), "client": pa.string(), "round": pa.int64()}
)
COORDINATOR = ""  # in place of a client, for the run's own test data

Lineage = Mapping[str, int]  # the ids of a model's run and of those before it, and their rounds
Parts = Mapping[tuple[str, Side], Samples | None]  # by client and part


class Use(NamedTuple):
    digest: str
    part: Side
    client: str
    round: int  # the first in which it was in that part


@dataclass(frozen=True)
class Usage:
    by_run: dict[str, list[Use]]
    missing: list[str]  # the runs that have no list here

    @classmethod
    def read(cls, home: Store, lineage: Lineage) -> Self:
        """`home` is a run's folder or a site's state."""
        found = {
            run: [use for use in read_uses(home, run) if use.round <= last]
            for run, last in lineage.items()
        }
        return cls(
            {r: uses for r, uses in found.items() if uses}, [r for r in found if not found[r]]
        )

    def __iter__(self) -> Iterator[Use]:
        return (use for uses in self.by_run.values() for use in uses)

    def pictures(self, samples: Samples, *parts: Side) -> NDArray[np.bool_]:
        """The rows that were ever in one of those parts."""
        digests = {use.digest for use in self if use.part in parts}
        return np.array([digest in digests for digest in samples.digests.tolist()], bool)

    def patients(self, samples: Samples, *parts: Side) -> NDArray[np.bool_]:
        """The rows that share a patient with one of those."""
        return Reserved([samples[self.pictures(samples, *parts)]]).patients_in(samples)


def usage_file(run: str) -> str:
    return f"{USAGE_FOLDER}/{run}.parquet"


def note_use(
    home: Store, run: str, number: int, parts: Parts, blueprint: Blueprint | None = None
) -> None:
    """Add what is new in round `number`. Nothing is taken out, as a model forgets nothing."""
    uses = {use[:3]: use for use in read_uses(home, run)}
    known = len(uses)
    for (client, part), samples in parts.items():
        for digest in samples.digests.tolist() if samples else ():
            uses.setdefault((digest, part, client), Use(digest, part, client, number))
    if len(uses) > known:
        about = {
            FORMAT_KEY: FORMAT,
            BLUEPRINT_KEY: blueprint.model_dump_json() if blueprint else "",
        }
        table = pa.table(list(zip(*uses.values(), strict=True)), SCHEMA.with_metadata(about))
        home.write(usage_file(run), sealed_table(table))


def inherit(source: Store, target: Store, lineage: Lineage) -> None:
    """A run keeps the lists of those that it started from."""
    for key in filter(source.exists, map(usage_file, lineage)):
        target.write(key, source.read_intact(key))


def read_uses(home: Store, run: str) -> list[Use]:
    if not home.exists(usage_file(run)):
        return []
    return list(map(Use, *_table(home, run).to_pydict().values()))


def listed_blueprint(home: Store, run: str) -> bytes:
    """As JSON. It is empty where the model is a text."""
    return _table(home, run).schema.metadata.get(BLUEPRINT_KEY, b"")


def _table(home: Store, run: str) -> pa.Table:
    content = home.read_intact(key := usage_file(run))
    try:
        table = pq.ParquetFile(io.BytesIO(content)).read(use_threads=False)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise home.damaged(key, error) from None
    if (table.schema.metadata or {}).get(FORMAT_KEY) != FORMAT or table.schema != SCHEMA:
        raise home.damaged(key, "Another program wrote it, or a newer fedfill.")
    return table
