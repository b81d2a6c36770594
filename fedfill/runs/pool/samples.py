"""pool/*.parquet: every synthetic sample with its provenance, in one file per round."""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image
from pydantic import BaseModel

from fedfill.data.parquet import FILE_TYPE
from fedfill.modalities.audio.voices import Manner
from fedfill.modalities.registry import AUDIO, IMAGE, MODALITIES
from fedfill.runs.run_folder import RunFolder, pool_file
from fedfill.settings.data import KindName
from fedfill.storage import seal
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin
from fedfill.synthesis.prompts.writing import Caption, Prompt

FORMAT = b"1"
SEAL_KEY = b"fedfill.seal"
ROWS_PER_GROUP = 100  # showing one picture reads its group, not its whole file
PROVENANCE = {
    "label": pa.string(),
    "prompt": pa.string(),
    "seed": pa.int64(),
    "round": pa.int64(),
    "serial": pa.int64(),
    "prompt_written": pa.string(),
    "prompt_given": pa.string(),
    "prompt_author": pa.string(),
    "prompt_model": pa.string(),
    "captions": pa.list_(pa.struct({"client": pa.string(), "text": pa.string()})),
    "backend": pa.string(),
    "model": pa.string(),
    "revision": pa.string(),
    "steps": pa.int64(),
    "guidance": pa.float64(),
    "size": pa.int64(),
}
MANNER = {
    "voice": pa.string(),
    "revision": pa.string(),
    "speaker": pa.int64(),
    "speed": pa.float64(),
    "pitch": pa.float64(),
    "ending": pa.string(),
}
SCHEMAS = {
    kind.name: pa.schema(
        {"id": pa.string(), kind.name: FILE_TYPE, **PROVENANCE, **more},
        metadata={**kind.hub_metadata, "fedfill.format": FORMAT, "fedfill.kind": kind.name},
    )
    for kind, more in ((IMAGE, {}), (AUDIO, {"seconds": pa.float64(), "manner": pa.struct(MANNER)}))
}

_INTACT: set[object] = set()


class Sample(Origin, Order):
    id: str
    kind: KindName
    content: bytes  # PNG or WAV
    manner: Manner | None = None
    round: int
    prompt_written: str  # `prompt` is what the generator read, which may be shorter
    prompt_given: str
    prompt_author: str
    prompt_model: str | None
    captions: list[Caption]

    @classmethod
    def of(
        cls,
        drawing: Drawing,
        kind: KindName,
        prompt: Prompt,
        order: Order,
        origin: Origin,
        number: int,
    ) -> Self:
        place = f"{order.label}/{order.serial}"
        scaled = origin.guidance is not None and order.guidance is not None
        return cls(
            id=hashlib.sha256(drawing.content + place.encode()).hexdigest()[:12],
            kind=kind,
            content=drawing.content,
            manner=drawing.manner,
            round=number,
            prompt_written=prompt.text,
            prompt_given=prompt.given,
            prompt_author=prompt.author,
            prompt_model=prompt.model,
            captions=prompt.captions,
            **dict(order) | dict(origin) | ({"guidance": order.guidance} if scaled else {}),
        )

    @property
    def picture(self) -> Image.Image:
        return MODALITIES[self.kind].picture(self.content)

    def as_row(self) -> dict[str, Any]:
        path = self.id + MODALITIES[self.kind].own_suffix
        return self.model_dump() | {self.kind: {"bytes": self.content, "path": path}}


class SampleKey(BaseModel):
    """Enough to find a sample, and to count it by class."""

    id: str
    label: str
    round: int


def write_samples(
    folder: RunFolder, number: int, samples: Sequence[Sample], kind: KindName
) -> None:
    rows = [sample.as_row() for sample in samples]
    write_table(folder, number, pa.Table.from_pylist(rows, SCHEMAS[kind]))


def write_table(folder: RunFolder, number: int, table: pa.Table) -> None:
    folder.write(pool_file(number), sealed_table(table))


def sealed_table(table: pa.Table) -> bytes:
    """A pool's file, as it is stored."""
    metadata = {key: value for key, value in table.schema.metadata.items() if key != SEAL_KEY}
    table, stream = table.replace_schema_metadata(metadata), io.BytesIO()
    with pq.ParquetWriter(stream, table.schema, write_page_checksum=True) as writer:
        writer.write_table(table, row_group_size=ROWS_PER_GROUP)
        writer.add_key_value_metadata({SEAL_KEY: seal.BLANK})
    return seal.sealed(stream.getvalue())


def read_table(folder: RunFolder, number: int, columns: list[str] | None = None) -> pa.Table:
    with _opened(folder, number) as file:
        return file.read(columns, use_threads=False)


def read_samples(folder: RunFolder, keys: Iterable[SampleKey]) -> list[Sample]:
    keys = list(keys)
    found: dict[str, Sample] = {}
    for number in {key.round for key in keys}:
        wanted = pa.array([key.id for key in keys if key.round == number])
        with _opened(folder, number) as file:
            ids = file.read(["id"], use_threads=False)["id"]
            places = pc.index_in(wanted, ids).to_pylist()
            if None in places:
                raise folder.damaged(pool_file(number), "it lacks images that its round drew")
            group_size = file.metadata.row_group(0).num_rows
            table = file.read_row_groups(sorted({place // group_size for place in places}))
            kind = file.schema_arrow.metadata[b"fedfill.kind"].decode()
        for row in table.filter(pc.is_in(table["id"], wanted)).to_pylist():
            found[row["id"]] = Sample(**row, kind=kind, content=row[kind]["bytes"])
    return [found[key.id] for key in keys]


@contextmanager
def _opened(folder: RunFolder, number: int) -> Iterator[pq.ParquetFile]:
    key = pool_file(number)
    try:
        with folder.open(key) as stream:
            _check_seal(folder, key, stream)
            file = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
            if (file.schema_arrow.metadata or {}).get(b"fedfill.format") != FORMAT:
                raise folder.damaged(key, "another program wrote it, or a newer fedfill")
            yield file
    except (pa.ArrowException, OSError) as error:
        raise folder.damaged(key, error) from None


def _check_seal(folder: RunFolder, key: str, stream: BinaryIO) -> None:
    """Rounds and pages read a few rows at a time, so a file on disk is read whole only once."""
    about = None if folder.s3 else os.fstat(stream.fileno())
    state = about and (folder.url, key, about.st_ino, about.st_size, about.st_ctime_ns)
    if state not in _INTACT:
        if seal.is_broken(stream.read()):
            raise folder.damaged(key, seal.BROKEN)
        _INTACT.update([state] if state else [])
