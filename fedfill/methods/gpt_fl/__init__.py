"""GPT-FL (Zhang et al., 2023): train on synthetic images, and begin round 1 from that model."""

from fedfill.methods.frozen import solves
from fedfill.methods.gpt_fl.settings import WarmStartSettings
from fedfill.settings import Settings
from fedfill.settings.declaration import Declaration, always, generation, require_generator


def writes(settings: Settings) -> bool:
    """A gallery reads no prompt, so a warm start from one asks nobody for any."""
    return settings.generator.gallery is None


def captioned(settings: Settings) -> bool:
    wanted = settings.section(WarmStartSettings).captions
    return wanted and writes(settings) and settings.data.kind == "image"


def descends(settings: Settings) -> bool:
    """Where the head is solved, synthetic images go into its sums, and take no steps."""
    return not solves(settings)


def _wanted(settings: Settings) -> int:
    return settings.section(WarmStartSettings).images


def _check(settings: Settings) -> None:
    if settings.section(WarmStartSettings).guarded:
        return  # it may come to nothing anyway
    if settings.data.multi_label:
        raise ValueError(
            "data.multi_label does not go with gpt-fl, which learns from drawn samples"
        )
    require_generator(settings, "gpt-fl")
    if not _wanted(settings):
        raise ValueError("gpt-fl needs warm_start.images above 0")
    if solves(settings):
        raise ValueError("frozen would replace the warm start. Set frozen.enabled to false")


DRAWING = ("enabled", "images", "prompts_per_class", "captions", "guidance", "guarded")

METHOD = Declaration(
    name="gpt-fl",
    code="fedfill.methods.gpt_fl.method:GptFl",
    builds_on="fedavg",
    switch="warm_start.enabled",
    sections={"warm_start": WarmStartSettings},
    often_set=("images", "prompts_per_class", "steps", "learning_rate"),
    reads=always(*(f"warm_start.{key}" for key in DRAWING))
    | {"warm_start": descends}
    | generation(writes, captioned, _wanted),
    check=_check,
    multi_label=True,  # only as a base of `best`, and without a generator
)
