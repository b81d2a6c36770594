"""Data sets that the Hugging Face Hub holds as Parquet."""

from pathlib import Path

from huggingface_hub import snapshot_download

from fedfill.base.errors import InputError
from fedfill.data.files import File

HUB_PREFIX = "hub:"


def download_shards(source: str) -> list[File]:
    """The files of `hub:NAME:SPLIT`, which the Hub's client keeps in its cache."""
    name, _, split = source.removeprefix(HUB_PREFIX).partition(":")
    if not split.isidentifier():
        raise InputError(f"{source} must be hub:NAME:SPLIT, as in hub:flwrlabs/pacs:train.")
    pattern = f"{split}-*.parquet"
    try:
        root = snapshot_download(
            name, repo_type="dataset", allow_patterns=[pattern, f"*/{pattern}"]
        )
    # The Hub's client and its HTTP library share no base class for this.
    except Exception as error:
        advice = "Check the name and the connection to huggingface.co, or give a local copy."
        raise InputError(f"Cannot download {source}. {advice}", str(error)) from None
    shards = sorted(Path(root).rglob(pattern))
    if len({shard.parent for shard in shards}) != 1:
        raise InputError(f"{name} must have one folder of {pattern} files. Give a local copy.")
    return [file for shard in shards if (file := File.at(str(shard)))]
