"""What fedfill knows of a method before it loads any of its code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fedfill.settings.schema import Settings
from fedfill.settings.section import Role, Section

Condition = Callable[[Settings], object]
# Sections or single settings by their dotted names, each with when it is read.
Reads = Mapping[str, Condition]


@dataclass(frozen=True)
class Declaration:
    """A method's package has one, as `METHOD`. Importing that package must be quick."""

    name: str
    code: str  # its `Method` class, as MODULE:CLASS
    reads: Reads  # besides what every run reads, and what the method that it builds on does
    sections: Mapping[str, type[Section]] = field(default_factory=dict)  # that it brings
    role: Role | None = None  # of those sections
    builds_on: str | None = None  # the method whose class it extends
    # With these it is no choice of `method`, but adds its steps to whichever is chosen.
    switch: str | None = None  # a setting, which must be true
    also_needs: Condition = lambda settings: True
    # Its sections with each `auto` decided, so that a stored run and its sites know what holds.
    settles: Callable[[Settings], Mapping[str, Section]] = lambda settings: {}
    # Raises a ValueError with the reason, if it cannot do what the settings say.
    check: Callable[[Settings], None] = lambda settings: None
    multi_label: bool = False  # whether it can learn from samples with several labels
    often_set: tuple[str, ...] = ()  # its settings that a new project's params.yaml spells out
    compared_with: tuple[str, ...] = ()  # recipes, if not the usual ones


def always(*keys: str) -> dict[str, Condition]:
    return dict.fromkeys(keys, lambda settings: True)


def generation(
    writes: Condition, captions: Condition, wanted: Condition = lambda settings: True
) -> dict[str, Condition]:
    """What a method reads that has samples drawn."""

    def draws(settings: Settings) -> object:
        return settings.generator.exists and wanted(settings)

    def written(settings: Settings) -> object:
        return draws(settings) and writes(settings)

    def captioned(settings: Settings) -> object:
        return settings.data.kind == "image" and draws(settings) and captions(settings)

    return {
        **dict.fromkeys(("generator.model", "generator.gallery", "generator.code"), wanted),
        **dict.fromkeys(("generator", "budget", "prompts.template"), draws),
        "speech": lambda settings: draws(settings) and settings.generator.backend == "piper",
        "prompts.writer": written,
        "prompts": lambda settings: written(settings) and settings.prompts.writer != "template",
        "captioner": captioned,
        "captions": captioned,
        "scorer": lambda settings: captioned(settings) and settings.privacy.captions_epsilon,
    }


def require_generator(settings: Settings, method: str) -> None:
    if not settings.generator.exists:
        raise ValueError(f"{method} needs a generator.model, generator.gallery or generator.code")


def require_validation(settings: Settings, key: str, needed: object = True) -> None:
    if needed and not settings.data.validation_fraction:
        raise ValueError(f"{key} needs a data.validation_fraction above 0")
