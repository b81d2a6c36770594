"""From the name of a data source to the images or clips that it lists."""

import unicodedata
from dataclasses import replace
from pathlib import Path

from fedfill.data.entry import Entry
from fedfill.data.folders import read_folders
from fedfill.data.hub import HUB_PREFIX, download_shards
from fedfill.data.kinds import AUDIO, IMAGE, TEXT, Kind, WrongKindError
from fedfill.data.parquet import read_parquet
from fedfill.errors import InputError

DEMO_DIGITS = "demo:digits"
DEMO_SPEECH = "demo:speech"


def list_entries(source: str, kind: Kind = IMAGE) -> list[Entry]:
    entries = _read(source, kind)
    if not entries:
        raise InputError(f"{source} holds no {kind.noun}s.")
    return [replace(e, label=tidy_name(e.label), domain=tidy_name(e.domain)) for e in entries]


def tidy_name(name: str) -> str:
    """macOS stores accents decomposed, and other systems composed."""
    return unicodedata.normalize("NFC", name.strip())


def _read(source: str, kind: Kind) -> list[Entry]:
    if {DEMO_DIGITS: IMAGE, DEMO_SPEECH: AUDIO}.get(source, kind) != kind:
        raise WrongKindError(f"{source} holds no {kind.noun}s. Change data.train or data.kind.")
    if source == DEMO_SPEECH:
        from fedfill.data.spoken_digits import spoken_digits

        return spoken_digits()
    if source == DEMO_DIGITS:
        from fedfill.data.digits import handwritten_digits

        return handwritten_digits()
    if source.startswith(HUB_PREFIX):
        return [entry for shard in download_shards(source) for entry in read_parquet(shard, kind)]
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"The data {source} does not exist (looked in {Path.cwd()}).")
    if path.suffix in TEXT.suffixes:
        raise WrongKindError(f"{source} is no list of {kind.noun}s.")
    if path.is_file():
        return read_parquet(path, kind)
    shards = sorted(path.glob("[!.]*.parquet"))
    if len({shard.stem.split("-")[0] for shard in shards} & {"train", "test"}) == 2:
        raise InputError(f"{source} holds both training and test files. Name one of the files.")
    entries = [entry for shard in shards for entry in read_parquet(shard, kind)]
    return entries or read_folders(path, kind)
