"""Parquet files in the layout of the Hugging Face Hub."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fedfill.base.errors import InputError
from fedfill.base.progress import track
from fedfill.data import disk_cache
from fedfill.data.entry import NO_DOMAIN, Entry, bytes_of
from fedfill.data.files import File, absolute
from fedfill.data.modality import Modality, WrongKindError

FILE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
LABEL_COLUMNS = ("label", "labels", "fine_label")
ROWS_AT_ONCE = 256
UNPACKED = "unpacked"


@dataclass(frozen=True, slots=True)
class Cell:
    """A file inside a table that is mapped from disk."""

    column: pa.ChunkedArray
    row: int
    version: int

    def read_bytes(self) -> bytes:
        return self.column[self.row].as_py() or b""


def read_parquet(shards: Sequence[File], kind: Modality) -> list[Entry]:
    is_large = sum(shard.size() for shard in shards) > disk_cache.MOST_BYTES_IN_MEMORY
    return [entry for shard in shards for entry in _entries(shard, kind, is_large)]


def write_parquet(entries: Iterable[Entry], path: Path, kind: Modality) -> None:
    entries = list(entries)
    names = ["label", "domain", *(["group"] if any(entry.group for entry in entries) else [])]
    columns = [(kind.name, FILE_TYPE), *((name, pa.string()) for name in names)]
    with pq.ParquetWriter(path, schema := pa.schema(columns, kind.hub_metadata)) as writer:
        for start in range(0, len(entries), 4 * ROWS_AT_ONCE):
            rows = [
                {name: getattr(entry, name) for name in names}
                | {kind.name: {"bytes": bytes_of(entry.content), "path": None}}
                for entry in entries[start : start + 4 * ROWS_AT_ONCE]
            ]
            writer.write_table(pa.Table.from_pylist(rows, schema))


def _entries(file: File, kind: Modality, mapped: bool) -> list[Entry]:
    if not mapped:
        disk_cache.forget(absolute(file.url), UNPACKED)
    try:
        table = _mapped(file) if mapped else pq.ParquetFile(pa.py_buffer(file.read_bytes())).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file.url} is not a readable Parquet file: {error}") from None
    columns = table.column_names
    files = next(filter(columns.__contains__, (kind.name, *kind.other_columns)), None)
    labels = next(filter(columns.__contains__, LABEL_COLUMNS), None)
    if files is None or labels is None:
        raise (InputError if files else WrongKindError)(
            f"{file.url} needs the columns {kind.name} and label. It has: {', '.join(columns)}."
        )
    flat = table.select([files]).flatten()
    contents = flat[f"{files}.bytes" if f"{files}.bytes" in flat.column_names else 0]
    if not pa.types.is_binary(contents.type) and not pa.types.is_large_binary(contents.type):
        raise InputError(f"{file.url}: the {files} column must hold the files' bytes.")
    rows = zip(*(_names(table, c, file.url) for c in (labels, "domain", "group")), strict=True)
    entries = []
    for number, (label, domain, group) in enumerate(rows):
        name, cell = f"{file.url}, row {number}", Cell(contents, number, file.version)
        if not label:
            raise InputError(f"{name} has no label.")
        content = cell if mapped else cell.read_bytes()
        entries.append(Entry(name, content, label, domain or NO_DOMAIN, group))
    return entries


def _mapped(file: File) -> pa.Table:
    """Parquet cannot give one row without reading many, so it is copied to Arrow's own format."""

    def build(folder: Path) -> None:
        with file.on_disk(folder) as path:
            source = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
            batches = source.iter_batches(ROWS_AT_ONCE, use_threads=False)
            count = -(-source.metadata.num_rows // ROWS_AT_ONCE)
            with pa.ipc.new_file(str(folder / "table.arrow"), source.schema_arrow) as writer:
                for batch in track(batches, f"Unpacking {file.stem}", count):
                    writer.write_batch(batch)

    with disk_cache.cached(absolute(file.url), UNPACKED, str(file.version), build) as folder:
        return pa.ipc.open_file(pa.memory_map(str(folder / "table.arrow"))).read_all()


def _names(table: pa.Table, column: str, url: str) -> Sequence[str | None]:
    """A column as text. The Hub stores integers and keeps their names in the metadata."""
    if column not in table.column_names:
        return [None] * table.num_rows
    metadata: dict[str, Any] = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    names = metadata.get("info", {}).get("features", {}).get(column, {}).get("names")
    if names and pa.types.is_integer(table[column].type):
        return list(map(dict(enumerate(names)).get, table[column].to_pylist()))
    try:
        return [name and sys.intern(name) for name in table[column].cast(pa.string()).to_pylist()]
    except pa.ArrowException:
        raise InputError(f"{url}: the {column} column must hold one name per row.") from None
