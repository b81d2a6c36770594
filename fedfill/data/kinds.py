"""The kinds of data, and how files and tables hold each."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from fedfill.data import audio, images
from fedfill.errors import InputError
from fedfill.settings.data import KindName


class WrongKindError(InputError):
    """A source holds none of the kind that was asked for."""


@dataclass(frozen=True)
class Kind:
    name: KindName  # also its column in Parquet files
    noun: str
    formats: str
    suffixes: Collection[str]
    own_suffix: str  # of the files that fedfill writes
    other_columns: tuple[str, ...] = ()

    @property
    def hub_metadata(self) -> dict[str, str]:
        """With this, the `datasets` library decodes the column."""
        features = {self.name: {"_type": self.name.capitalize()}}
        return {"huggingface": json.dumps({"info": {"features": features}})}


IMAGE = Kind(
    "image",
    "image",
    "JPEG, PNG, TIFF, BMP, WebP, GIF, AVIF or DICOM",
    images.SUFFIXES,
    ".png",
    ("img",),
)
AUDIO = Kind("audio", "clip", "WAV, FLAC or OGG", audio.SUFFIXES, ".wav")
TEXT = Kind(
    "text", "question", "JSON Lines, CSV or JSON", {".jsonl", ".csv", ".tsv", ".json"}, ".jsonl"
)
KINDS = {kind.name: kind for kind in (IMAGE, AUDIO, TEXT)}
