"""A version of the pool as a data set: class folders or Hub Parquet, with a data card."""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fedfill.apps.inspection.catalog import Catalog, chunks
from fedfill.apps.inspection.display import render
from fedfill.base.errors import InputError, require_known
from fedfill.base.progress import track
from fedfill.data.modality import Modality
from fedfill.runs.damage import require_intact
from fedfill.runs.pool.samples import ROWS_PER_GROUP, SCHEMAS
from fedfill.runs.redaction import Redaction

Layout = Literal["folders", "parquet"]
Rows = list[dict[str, Any]]

UNSAFE_IN_NAMES = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$')
MAX_NAME_CHARACTERS = 50


def export(
    catalog: Catalog,
    out: Path,
    number: int | None,
    everything: bool,
    layout: Layout,
    captions: bool,
) -> int:
    require_known("format", layout, WRITERS)
    if out.is_file() or (out.exists() and any(out.iterdir())):
        raise InputError(f"{out} is not empty. Export into a new folder.")
    require_intact(catalog.folder)
    frame = catalog.images(number, everything=everything).query("not banned")
    if frame.empty:
        raise InputError("That version has no images to export.")
    columns = [name for name in catalog.schema.names if captions or name != "captions"]
    as_set = catalog.folder.settings().sharing
    shared = as_set.model_copy(update={"captions": captions or as_set.captions})
    redaction = Redaction.of(catalog.folder, shared)
    batches = _batches(catalog, frame, columns, redaction)
    card = _card(
        pd.DataFrame([redaction.row(row | {"captions": []}) for row in frame.to_dict("records")]),
        prompts=shared.captions,
        kind=catalog.kind,
        round=catalog.round(number),
        everything=everything,
        layout=layout,
        captions=captions,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
        (draft := Path(scratch) / "draft").mkdir(mode=0o700 if captions else 0o777)
        WRITERS[layout](draft, batches, columns, catalog.kind)
        (draft / "README.md").write_text(card, encoding="utf-8")
        draft.replace(out)
    return len(frame)


def folder_name(label: str) -> str:
    """The label itself, wherever it makes a safe name."""
    safe = UNSAFE_IN_NAMES.sub("_", label[:MAX_NAME_CHARACTERS])
    return label if safe == label else f"{safe}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"


def _batches(
    catalog: Catalog, frame: pd.DataFrame, columns: list[str], redaction: Redaction
) -> Iterator[Rows]:
    for chunk in track(chunks(frame), "Exporting"):
        rows = (redaction.row(sample.as_row()) for sample in catalog.samples(chunk))
        yield [{name: row[name] for name in columns} for row in rows]


def _write_folders(root: Path, batches: Iterable[Rows], columns: list[str], kind: Modality) -> None:
    with (root / "metadata.jsonl").open("w", encoding="utf-8") as metadata:
        for row in (row for batch in batches for row in batch):
            name = f"{folder_name(row['label'])}/{folder_name(row['id'])}{kind.own_suffix}"
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_bytes(row.pop(kind.name)["bytes"])
            print(json.dumps({"file_name": name} | row), file=metadata)


def _write_parquet(root: Path, batches: Iterable[Rows], columns: list[str], kind: Modality) -> None:
    schema = pa.schema(map(SCHEMAS[kind.name].field, columns), kind.hub_metadata)
    with pq.ParquetWriter(root / "train.parquet", schema) as writer:
        for batch in batches:
            writer.write_table(pa.Table.from_pylist(batch, schema), ROWS_PER_GROUP)


WRITERS = {"folders": _write_folders, "parquet": _write_parquet}


def _card(frame: pd.DataFrame, **values: Any) -> str:
    made_by = frame[["model", "revision", "prompt_model"]].astype(object)
    sources = made_by.fillna({"revision": "unknown", "prompt_model": "a template"}).value_counts()
    classes = frame["label"].value_counts().sort_index()
    return render(
        "card.md.jinja",
        count=len(frame),
        classes=[(_as_markdown_text(name), count) for name, count in classes.items()],
        sources=[(*map(_as_markdown_text, names), count) for names, count in sources.items()],
        **values,
    )


def _as_markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|$~\r\n]", lambda mark: f"&#{ord(mark[0])};", text)
