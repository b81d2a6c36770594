"""pool/*.parquet: every synthetic image with its provenance, in one file per round."""

import hashlib
import io
from collections.abc import Iterable, Sequence
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from fedfill.data.parquet import HUB_METADATA, IMAGE_TYPE
from fedfill.storage.run_folder import RunFolder, pool_file
from fedfill.synthesis.generators.drawing import Order, Origin
from fedfill.synthesis.prompts.writing import Caption, Prompt

FORMAT = b"1"
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "image": IMAGE_TYPE,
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
    },
    metadata={**HUB_METADATA, "fedfill.format": FORMAT, "fedfill.kind": "image"},
)


class Sample(Origin, Order):
    id: str
    png: bytes
    round: int
    prompt_written: str  # `prompt` is what the generator read, which may be shorter
    prompt_given: str
    prompt_author: str
    prompt_model: str | None
    captions: list[Caption]

    @classmethod
    def of(cls, png: bytes, prompt: Prompt, order: Order, origin: Origin, number: int) -> Self:
        return cls(
            id=hashlib.sha256(png + f"{order.label}/{order.serial}".encode()).hexdigest()[:12],
            png=png,
            round=number,
            prompt_written=prompt.text,
            prompt_given=prompt.given,
            prompt_author=prompt.author,
            prompt_model=prompt.model,
            captions=prompt.captions,
            **dict(order),
            **dict(origin),
        )


class SampleKey(BaseModel):
    """Enough to find a sample, and to count it by class."""

    id: str
    label: str
    round: int


def write_samples(folder: RunFolder, number: int, samples: Sequence[Sample]) -> None:
    rows = [s.model_dump() | {"image": {"bytes": s.png, "path": f"{s.id}.png"}} for s in samples]
    stream = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), stream)
    folder.write(pool_file(number), stream.getvalue())


def read_table(folder: RunFolder, number: int) -> pa.Table:
    key = pool_file(number)
    try:
        table = pq.ParquetFile(pa.BufferReader(folder.read(key))).read()
    except (pa.ArrowException, OSError) as error:
        raise folder.damaged(key, error) from None
    if (version := (table.schema.metadata or {}).get(b"fedfill.format")) != FORMAT:
        raise folder.damaged(key, f"format {version!r} is not one that this fedfill reads")
    return table


def read_samples(folder: RunFolder, keys: Iterable[SampleKey]) -> list[Sample]:
    keys = list(keys)
    rows: dict[str, dict[str, Any]] = {}
    for number in {key.round for key in keys}:
        rows |= {row["id"]: row for row in read_table(folder, number).to_pylist()}
    return [Sample(**rows[key.id], png=rows[key.id]["image"]["bytes"]) for key in keys]
