"""The licence that a model or a data set states in its own card. None is ever guessed."""

import re
from pathlib import Path
from typing import Any, Literal

import yaml
from huggingface_hub import (
    constants,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.repocard import RepoCard

from fedfill.base.hub_weights import NAME, PATIENCE
from fedfill.base.model_files import POCKET_PREFIX, locate

CARD = constants.REPOCARD_NAME
POCKET_LICENCE = "mit"
LICENCE = re.compile(r"[\w.+ -]{1,80}")

Kind = Literal["model", "dataset"]


def licence_of(source: str, kind: Kind = "model") -> str | None:
    """Of a folder, or of a repository on the Hub from which this machine has already fetched."""
    if source.startswith(POCKET_PREFIX):
        return POCKET_LICENCE
    folder = Path(locate(source))
    card = folder / CARD if folder.exists() else _card_on_hub(source, kind)
    try:
        stated = RepoCard(card.read_text("utf-8-sig")).data.to_dict() if card else {}
    except (OSError, ValueError, yaml.YAMLError):
        return None
    named = stated.get("license_name") or stated.get("license")
    names = named if isinstance(named, list) else [named]
    are_plain = all(isinstance(each, str) and LICENCE.fullmatch(each) for each in names)
    return ", ".join(map(str, names)) or None if are_plain else None


def _card_on_hub(repository: str, kind: Kind) -> Path | None:
    if not NAME.fullmatch(repository):
        return None
    cache = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repository, repo_type=kind))
    try:
        # Asking for a newer commit would leave the cache pointing at one that has no weights.
        about: dict[str, Any] = {"repo_type": kind, "revision": (cache / "refs/main").read_text()}
        if not (found := try_to_load_from_cache(repository, CARD, **about)):
            # A download would try again and again on a machine that is offline.
            get_hf_file_metadata(hf_hub_url(repository, CARD, **about), timeout=PATIENCE)
            found = hf_hub_download(repository, CARD, **about)
    except Exception:  # the Hub's HTTP client shares no base class with its own errors
        return None
    return Path(found) if isinstance(found, str) else None
