"""GPT-FL (Zhang et al., 2023): train on synthetic images, and begin round 1 from that model."""

from fedfill.methods.gpt_fl.settings import WarmStartSettings
from fedfill.settings import Settings
from fedfill.settings.declaration import Declaration, always, generation


def writes(settings: Settings) -> bool:
    """A gallery reads no prompt, so a warm start from one asks nobody for any."""
    return settings.generator.gallery is None


def captioned(settings: Settings) -> bool:
    wanted = settings.section(WarmStartSettings).captions
    return wanted and writes(settings) and settings.data.kind == "image"


METHOD = Declaration(
    name="gpt-fl",
    code="fedfill.methods.gpt_fl.method:GptFl",
    builds_on="fedavg",
    switch="warm_start.enabled",
    sections={"warm_start": WarmStartSettings},
    often_set=("images", "prompts_per_class", "steps", "learning_rate"),
    reads=always("warm_start") | generation(writes, captioned),
)
