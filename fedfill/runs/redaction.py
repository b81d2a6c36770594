"""A run's files as they may leave this machine: in a push, a report or a shared copy.

Text that was written from captions counts as captions, since it can repeat them word for word. A
file with nothing to withhold keeps its bytes, and redacting twice changes nothing more.
"""

import io
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from fedfill.base.slugs import slug
from fedfill.modalities.registry import TEXT
from fedfill.runs.aliases import NEUTRAL, Aliases
from fedfill.runs.pool.samples import sealed_table
from fedfill.runs.run_folder import (
    BANS_FOLDER,
    BLUEPRINT_FILE,
    CHECKPOINT_FILE,
    CLIENTS_FOLDER,
    PROMPTS_FILE,
    PURGES_FOLDER,
    RUN_FILE,
    SETTINGS_FILE,
    VERDICT_FILE,
    RunFolder,
)
from fedfill.settings import dump_yaml, parse_yaml
from fedfill.settings.sharing import WITHHELD, SharingSettings
from fedfill.storage import seal
from fedfill.storage.store import Store

LOCAL_PATH = re.compile(r"(local-dir:)?((?:file:|~|\.\.?)?/.*|(?<=local-dir:).*)", re.DOTALL)
PATH_IN_SENTENCE = re.compile(r"(?<![^\s'\"`(=])~?/[^\s'\"`]+")
PUBLIC_DATA = ("demo:", "hub:")
DATA_SETTINGS = (
    ("data", "train"),
    ("data", "test"),
    ("generator", "gallery"),
    ("model", "start_from"),
)
# Whoever gets a run names their own remotes, and gives their own consent.
OWNERS_SETTINGS = {
    "history": ("remote", "endpoint_url", "git"),
    "sharing": ("captions", "names"),
    "tracking": ("mlflow", "experiment"),
}
USERS_TEXT = {"added", "classes", "label", "prompt", "subjects", "template", "text", "uploads"}
LEARNT_TEXT = {"before", "after", "uploads", "prompt", "own_prompts", "lines"}
POOL_TEXT = ("captions", "prompt", "prompt_written", "prompt_given", "prompt_model", "model")


@dataclass(frozen=True)
class Redaction:
    shared: SharingSettings
    aliases: Aliases
    learns_text: bool  # its very model is written from its clients' examples

    @classmethod
    def of(cls, folder: RunFolder, shared: SharingSettings | None = None) -> Self:
        """Without `shared`, the run's own settings say what may go."""
        shared = shared or folder.settings().sharing
        aliases = Aliases({}) if shared.names else Aliases.of(folder)
        return cls(shared, aliases, folder.record().data_kind is TEXT)

    @property
    def withholds(self) -> list[str]:
        return [part for part, goes in self.shared if not goes]

    def path(self, key: str) -> str:
        """A client's folder and the record of its purge bear its name."""
        return re.sub(
            rf"(?:(?<={CLIENTS_FOLDER}/)|(?<=^{PURGES_FOLDER}/))[^/.]+",
            lambda found: self._slugs.get(found[0], found[0]),
            key,
        )

    def changes_tensors(self, key: str) -> bool:
        """Whether the header of this safetensors file can hold something to withhold."""
        return key.endswith(CHECKPOINT_FILE) and (self.hides_model or bool(self.aliases.by_name))

    def content(self, key: str, content: bytes) -> bytes:
        match PurePosixPath(key).suffix:
            case ".json":
                before = json.loads(content)
                after = self._record(key, before)
                return content if after == before else seal.sealed_json(after)
            case ".parquet":
                return self._pool(content) if self.withholds else content
            case ".safetensors":
                return self._checkpoint(content) if self.changes_tensors(key) else content
            case ".txt" if self.hides_model:
                return WITHHELD.encode()
            case ".yaml" if key == SETTINGS_FILE:
                before = parse_yaml(content, key)
                after = self._settings(before)
                return content if after == before else seal.sealed_yaml(dump_yaml(after))
        return content

    def values(self, value: Any) -> Any:
        """Any JSON value that holds no captions."""
        return value if self.shared.names else self.aliases.within(_without_paths(value))

    def view(self, folder: RunFolder) -> RunFolder:
        return _View(folder, self) if self.withholds else folder

    @cached_property
    def _slugs(self) -> dict[str, str]:
        return {slug(name): alias for name, alias in self.aliases.by_name.items()}

    @property
    def hides_model(self) -> bool:
        return self.learns_text and not self.shared.captions

    def _record(self, key: str, record: dict[str, Any]) -> dict[str, Any]:
        if self.hides_model and key.endswith((PROMPTS_FILE, BLUEPRINT_FILE)):
            record = _without_learnt_text(record)
        elif key.endswith(PROMPTS_FILE) and not self.shared.captions:
            prompts = [_without_captions(each, "text", "given") for each in record["prompts"]]
            record = _without_captions(record) | {"prompts": prompts}
        elif key.startswith((BANS_FOLDER, PURGES_FOLDER)) and not self.shared.captions:
            record = record | {part: WITHHELD for part in ("prompt", "reason") if record.get(part)}
        elif key == RUN_FILE and (needed := self._needed_to_go_on(record)):
            record = record | {"inputs": record["inputs"] | {"withheld": needed}}
        elif record.get("checkpoint") and self.changes_tensors(CHECKPOINT_FILE):
            record = record | {"checkpoint": None}  # the whole one's digest
        elif key.endswith(VERDICT_FILE) and "settings" in record:
            record = record | {"settings": self._settings(record["settings"])}
        return self.values(record)

    def _needed_to_go_on(self, record: dict[str, Any]) -> str | None:
        """It goes among the inputs, which no run then matches: training would go on wrongly."""
        if self.hides_model:
            return "captions"
        return "names" if record["clients"].keys() & self.aliases.by_name.keys() else None

    def _settings(self, stored: dict[str, Any]) -> dict[str, Any]:
        settings = {n: dict(each) if isinstance(each, dict) else each for n, each in stored.items()}
        for section, keys in OWNERS_SETTINGS.items():
            for key in keys:
                settings.get(section, {}).pop(key, None)
        if self.shared.names:
            return settings
        for section, key in DATA_SETTINGS:
            if (place := settings.get(section, {}).get(key)) and not place.startswith(PUBLIC_DATA):
                settings[section][key] = WITHHELD
        if settings.get("data", {}).get("ignore"):  # a pattern may name a patient's folder
            settings["data"]["ignore"] = [WITHHELD]
        if (without := settings.get("clients", {}).get("without")) and not (
            settings.get("sites", {}).get("exchange")  # real sites' names are no secret
        ):
            settings["clients"]["without"] = [
                n if NEUTRAL.fullmatch(n) else WITHHELD for n in without
            ]
        return _without_paths(settings)

    def _pool(self, content: bytes) -> bytes:
        table = pq.ParquetFile(io.BytesIO(content)).read(use_threads=False)
        columns = [name for name in (*POOL_TEXT, "backend", "manner") if name in table.schema.names]
        before = table.select(columns).to_pylist()
        if (after := [self.row(row) for row in before]) == before:
            return content
        for name in columns:
            field, place = table.schema.field(name), table.schema.get_field_index(name)
            table = table.set_column(place, field, pa.array([r[name] for r in after], field.type))
        return sealed_table(table)

    def row(self, row: dict[str, Any]) -> dict[str, Any]:
        """One sample of the pool."""
        if not self.shared.captions:
            row = _without_captions(row, "prompt", "prompt_written", "prompt_given")
        if self.shared.names:
            return row
        hidden = row["backend"] == "gallery" and not row["model"].startswith(PUBLIC_DATA)
        made_by = {
            n: _without_paths(row[n]) for n in ("model", "prompt_model", "manner") if n in row
        }
        made_by |= {"model": WITHHELD} if hidden else {}
        return row | made_by | {"captions": self.aliases.within(row["captions"])}

    def _checkpoint(self, content: bytes) -> bytes:
        from fedfill.storage.message import Message  # PyTorch is slow to import

        state = Message.from_bytes(content)
        fields = _without_learnt_text(state.fields) if self.hides_model else state.fields
        fields = self.aliases.within(fields)
        return content if fields == state.fields else Message(state.tensors, fields).sealed()


def _without_captions(holder: dict[str, Any], *written_from_them: str) -> dict[str, Any]:
    """Whose captions they were stays known, for the lineage and for a purge."""
    if not holder["captions"]:
        return holder
    texts = {name: "" if "given" in name else WITHHELD for name in written_from_them}
    return holder | texts | {"captions": [c | {"text": WITHHELD} for c in holder["captions"]]}


def _without_learnt_text(record: dict[str, Any]) -> dict[str, Any]:
    def blank(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: blank(each) for key, each in value.items()}
        return WITHHELD if isinstance(value, str) else value

    return record | {name: blank(record[name]) for name in LEARNT_TEXT & record.keys()}


def _without_paths(value: Any) -> Any:
    """Of a model's folder the last name stays, which says what model it was."""
    if isinstance(value, dict):
        return {k: each if k in USERS_TEXT else _without_paths(each) for k, each in value.items()}
    if isinstance(value, list):
        return [_without_paths(each) for each in value]
    if not isinstance(value, str):
        return value
    if path := LOCAL_PATH.fullmatch(value):
        return (path[1] or "") + (PurePosixPath(path[2]).name or WITHHELD)
    return PATH_IN_SENTENCE.sub(WITHHELD, value)


class _View(RunFolder):
    """For reports, which take only pictures from the pool's files: those are left as they are."""

    def __init__(self, source: Store, redaction: Redaction, inside: str = "") -> None:
        super().__init__(source.url, source.s3)
        self._source, self._redaction, self._inside = source, redaction, inside

    def __truediv__(self, key: str) -> Store:
        return _View(self._source / key, self._redaction, f"{self._inside}{key}/")

    def read(self, key: str, most_bytes: int | None = None) -> bytes:
        if key.endswith(".parquet"):
            return self._source.read(key)
        if key.endswith(".json"):
            self._source.read_json(key)  # so that damage is named
        return self._redaction.content(self._inside + key, self._source.read_intact(key))
