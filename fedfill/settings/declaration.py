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
    # Raises a ValueError with the reason, if it cannot do what the settings say.
    check: Callable[[Settings], None] = lambda settings: None
    often_set: tuple[str, ...] = ()  # its settings that a new project's params.yaml spells out
    compared_with: tuple[str, ...] = ()  # recipes, if not the usual ones


def always(*keys: str) -> dict[str, Condition]:
    return dict.fromkeys(keys, lambda settings: True)


def generation(writes: Condition, captions: Condition) -> dict[str, Condition]:
    """What a method reads that has samples drawn."""

    def captioned(settings: Settings) -> object:
        return settings.data.kind == "image" and captions(settings)

    return always("generator", "budget", "prompts.template") | {
        "speech": lambda settings: settings.generator.backend == "piper",
        "prompts": writes,
        "captioner": captioned,
        "captions": captioned,
        "scorer": lambda settings: captioned(settings) and settings.privacy.captions_epsilon,
    }


def require_validation(settings: Settings, key: str, needed: object = True) -> None:
    if needed and not settings.data.validation_fraction:
        raise ValueError(f"{key} needs a data.validation_fraction above 0")
