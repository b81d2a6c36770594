"""Our own recipe: `tuned`, with as much synthetic data as clients' validation images favour."""

from fedfill.methods.best.settings import RehearsalSettings
from fedfill.methods.gpt_fl.settings import WarmStartSettings
from fedfill.settings import Settings
from fedfill.settings.declaration import Declaration, always, require_validation


def _guards_or_rehearses(settings: Settings) -> object:
    own = settings.section(RehearsalSettings)
    return settings.section(WarmStartSettings).guarded or own.steps or own.client_images


def _check(settings: Settings) -> None:
    require_validation(settings, "warm_start.guarded", settings.section(WarmStartSettings).guarded)
    require_validation(settings, "rehearsal.steps", settings.section(RehearsalSettings).steps)


METHOD = Declaration(
    name="best",
    code="fedfill.methods.best.method:Best",
    builds_on="gpt-fl",
    switch="warm_start.enabled",
    also_needs=_guards_or_rehearses,
    sections={"rehearsal": RehearsalSettings},
    reads=always("rehearsal"),
    check=_check,
)
