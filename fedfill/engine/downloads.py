"""The models that a run takes from the Hub. Finding them out fetches none but the classifier's."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedfill.base import hub_weights
from fedfill.base.model_files import DeferredError, deferrable, locate, overseen
from fedfill.engine.loading import prepare
from fedfill.engine.run import Loaded
from fedfill.modalities.audio.voices import VOICES, file_on_hub
from fedfill.settings import Settings
from fedfill.settings.whole import value_of


@dataclass(frozen=True)
class Download:
    setting: str
    repository: str
    file: str | None = None  # where it takes only this one

    @classmethod
    def of(cls, settings: Settings, setting: str, model: str) -> Self | None:
        """None for a model in a folder, and for a name that its loader will refuse."""
        if Path(locate(model)).exists():
            return None
        if setting == "speech.voices":
            is_named = model.count("-") == 2 and not model.endswith(".onnx")
            return cls(setting, VOICES, file_on_hub(model)) if is_named else None
        if setting == "model.name" and not settings.model.is_encoder:
            model = _timms(model) if settings.model.pretrained else ""
        elif setting == "embedder.model" and "/" not in model:
            model = f"sentence-transformers/{model}"
        return cls(setting, model) if hub_weights.NAME.fullmatch(model) else None

    def look_up(self) -> hub_weights.Stored:
        return hub_weights.look_up(self.setting, self.repository, self.file)


def vet(run: Loaded) -> dict[Download, bool]:
    """Prepare the run, except for the Hub's models. Returns those, and if each is surely needed."""
    settings, needed = run.settings, list[Download]()

    def defer(setting: str, model: str) -> None:
        if download := Download.of(settings, setting, model):
            needed.append(download)
            raise DeferredError

    with overseen(defer), deferrable():
        prepare(run)
    possible = filter(None, (Download.of(settings, *each) for each in _possible(settings)))
    # A setting with several models stops at its first.
    asked = {each.setting for each in needed}
    return {each: each.setting in asked for each in (*needed, *possible)}


def _possible(settings: Settings) -> Iterator[tuple[str, str]]:
    """Those that may be loaded on this machine in the course of a run."""
    own = settings.generator
    elsewhere = own.gallery or own.code or own.queue or settings.draws_on_cluster
    draws = settings.generates and not elsewhere
    used = {
        "generator.model": draws and own.backend == "diffusers",
        "prompts.model": settings.prompts.writer == "transformers",
        "scorer.model": True,
    }
    yield from ((k, value_of(settings, k)) for k in used if used[k] and settings.reads(k))
    if draws and own.backend == "piper":
        yield from (("speech.voices", voice) for voice in settings.speech.voices)


def _timms(name: str) -> str:
    import timm

    if ":" in name:
        return name.removeprefix("hf-hub:")
    try:
        published = timm.get_pretrained_cfg(name)
    except RuntimeError:  # an unknown tag
        return ""
    return (published and published.hf_hub_id) or ""
