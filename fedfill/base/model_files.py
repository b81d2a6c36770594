"""Finding pretrained models: on the Hugging Face Hub, in a folder, or inside this package."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NoReturn
from unittest.mock import patch

from huggingface_hub import constants, try_to_load_from_cache

from fedfill.base import hosts
from fedfill.base.errors import InputError

POCKET_PREFIX = "pocket:"
POCKET_FOLDER = Path(__file__).parents[1] / "pocket_models"

# Or transformers would fetch GPU kernels from the Hub, which are code, and run them.
os.environ.setdefault("USE_HUB_KERNELS", "NO")

# transformers patches its own classes while it loads, so two loads at once spoil each other.
_one_at_a_time = threading.RLock()

Overseer = Callable[[str, str], None]  # gets a setting and its model
_overseer: ContextVar[Overseer | None] = ContextVar("overseer", default=None)


class DeferredError(Exception):
    """An overseer leaves this model for the run itself to load."""


@contextmanager
def overseen(overseer: Overseer) -> Iterator[None]:
    """Meanwhile it hears of each model that this thread is about to load."""
    token = _overseer.set(overseer)
    try:
        yield
    finally:
        _overseer.reset(token)


def deferrable() -> AbstractContextManager[None]:
    """Around one load among several, so that the others go on if it is deferred."""
    return suppress(DeferredError)


def locate(model: str) -> str:
    """What to hand to a library's `from_pretrained`."""
    if model.startswith(POCKET_PREFIX):
        return str(POCKET_FOLDER / model.removeprefix(POCKET_PREFIX))
    return str(Path(model).expanduser()) if model.startswith("~") else model


@contextmanager
def loading(setting: str, model: str) -> Iterator[str]:
    """Yield the model's location, and turn a failure to load it into advice."""

    def refuse_pickles(*_: object, **__: object) -> NoReturn:
        raise InputError(
            f"{setting}: {model} has its weights only as a pickle, which can run code when it is"
            " read. Choose a model with .safetensors files, or convert this one."
        )

    if not Path(locate(model).removeprefix("local-dir:")).exists():
        hosts.announce("The model hub", constants.ENDPOINT)
    if overseer := _overseer.get():
        overseer(setting, model)
    try:
        # timm and sentence-transformers have no switch for it, and all fall back on this function.
        with _one_at_a_time, patch("torch.load", refuse_pickles):
            yield locate(model)
    except InputError:
        raise
    # The model libraries and their HTTP clients share no base class for this.
    except Exception as error:
        raise InputError(
            f"{setting}: cannot load {model}. Check the name and the connection to huggingface.co;"
            " its weights must be .safetensors, and a gated model needs `hf auth login`. To work"
            " offline, run `hf download MODEL --local-dir FOLDER` on another machine and give that"
            " folder.",
            detail=f"{type(error).__name__}: {error}",
        ) from error


def revision(model: str, index_file: str) -> str:
    """A loaded model's Hub commit, or a digest of its folder."""
    folder = Path(locate(model))
    if folder.is_dir():
        return digest_files(folder.rglob("*.safetensors"))
    return Path(str(try_to_load_from_cache(model, index_file))).parent.name


def digest_files(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:16]
