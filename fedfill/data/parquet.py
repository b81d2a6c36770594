"""Parquet files in the layout of the Hugging Face Hub."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fedfill.base.errors import InputError
from fedfill.base.progress import track
from fedfill.data import disk_cache
from fedfill.data.entry import Content, Entry, Side, bytes_of
from fedfill.data.files import File, absolute
from fedfill.data.hub import HUB_PREFIX
from fedfill.data.listing import Listing
from fedfill.data.lists import Rows, labelled_columns, names_for
from fedfill.data.modality import Modality
from fedfill.data.tables import Table, as_lists

FILE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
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


def add_shards(rows: Rows, listing: Listing, shards: Mapping[File, Side | None]) -> None:
    is_large = sum(shard.size() for shard in shards) > disk_cache.MOST_BYTES_IN_MEMORY
    for shard, side in shards.items():
        whole = _opened(shard, is_large)
        table, names = _as_table(shard.url, whole), names_for(listing.kind)
        # The Hub's sets often keep a path beside the file, from the machine that they were made on.
        own = (listing.kind.name, *listing.kind.other_columns)
        columns = labelled_columns(table, listing, {**names, "file": (*own, *names["file"])})
        files = _files(whole, columns.places["file"], shard, is_large)
        if listing.source.startswith(HUB_PREFIX) and any(isinstance(f, str) for f in files):
            raise InputError(f"{listing.source} holds paths, and no files. Give a local copy.")
        rows.add(table, columns, files, side)


def write_parquet(entries: Iterable[Entry], path: Path, kind: Modality) -> None:
    entries = list(entries)
    fields = {"label": "label", "domain": "domain"}
    if any(entry.group for entry in entries):
        fields["group"] = "group"
    if any(entry.side == "validation" for entry in entries):
        fields["split"] = "side"
    columns = {kind.name: FILE_TYPE} | dict.fromkeys(fields, pa.string())
    if any(entry.labels is not None for entry in entries):
        fields["label"], columns["label"] = "labels", pa.list_(pa.string())
    with pq.ParquetWriter(path, schema := pa.schema(columns, kind.hub_metadata)) as writer:
        for start in range(0, len(entries), 4 * ROWS_AT_ONCE):
            rows = [
                {name: getattr(entry, field) for name, field in fields.items()}
                | {kind.name: {"bytes": bytes_of(entry.content), "path": None}}
                for entry in entries[start : start + 4 * ROWS_AT_ONCE]
            ]
            writer.write_table(pa.Table.from_pylist(rows, schema))


def _opened(file: File, mapped: bool) -> pa.Table:
    if not mapped:
        disk_cache.forget(absolute(file.url), UNPACKED)
    try:
        return _mapped(file) if mapped else pq.ParquetFile(pa.py_buffer(file.read_bytes())).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file.url} is not a readable Parquet file: {error}") from None


def _files(whole: pa.Table, at: int, shard: File, mapped: bool) -> list[Content | str]:
    """By row, the file itself, or else its path."""
    flat, name = whole.select([at]).flatten(), whole.column_names[at]
    parts = dict(zip(flat.column_names, flat.columns, strict=True))
    contents, paths = (parts.get(f"{name}.{part}", parts.get(name)) for part in ("bytes", "path"))
    named = None if paths is None else _texts(paths)
    if contents is None or not _is_binary(contents.type):
        if named is None:
            raise InputError(f"{shard.url}: the {name} column must hold files or their paths.")
        return list(named)
    files: list[Content | str] = []
    for row, is_there in enumerate(contents.is_valid().to_pylist()):
        if not is_there and named and named[row]:
            files.append(named[row])
        else:
            cell = Cell(contents, row, shard.version)
            files.append(cell if mapped else cell.read_bytes())
    return files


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


def _as_table(url: str, whole: pa.Table) -> Table:
    try:
        about = json.loads((whole.schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError):
        about = {}

    def cells(at: int) -> list[str] | None:
        """The Hub stores integers, and keeps their names in the metadata."""
        names = about.get(whole.column_names[at], {})
        if "names" in names and pa.types.is_integer(whole[at].type):
            by_number = dict(enumerate(names["names"]))
            return [by_number.get(number, "") for number in whole[at].to_pylist()]
        return _texts(whole[at])

    def lists(at: int) -> list[list[str] | None] | None:
        if not isinstance(whole[at].type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            return None
        own = about.get(whole.column_names[at], {})
        names = (own[0] if isinstance(own, list) else own.get("feature", {})).get("names", ())
        by_number, rows = {str(n): name for n, name in enumerate(names)}, whole[at].to_pylist()
        texts = as_lists(rows)
        return texts and [row and [by_number.get(each, each) for each in row] for row in texts]

    return Table(url, whole.column_names, cells, lambda row: f"{url}, row {row}", lists=lists)


def _texts(column: pa.ChunkedArray) -> list[str] | None:
    if _is_binary(column.type):
        return None
    try:
        return [(text or "").strip() for text in column.cast(pa.large_string()).to_pylist()]
    except pa.ArrowException:
        return None


def _is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())
