"""Our own recipe, which takes each step only as far as the clients' data favours it.

On a backbone it starts from `frozen`: `filling` and `weighing` add synthetic sums, and
`training_on` decides on further rounds, which end in `solving_anew`. On any other network it is
`tuned`, with a warm start and a `rehearsal`. Under an ε, `privately` has the first round of both.
"""

from fedfill.methods.best.settings import RehearsalSettings
from fedfill.methods.frozen import solves
from fedfill.methods.gpt_fl.settings import WarmStartSettings
from fedfill.settings import Settings
from fedfill.settings.declaration import Declaration, require_validation
from fedfill.settings.whole import base_of


def _guards_or_rehearses(settings: Settings) -> object:
    own = settings.section(RehearsalSettings)
    return settings.section(WarmStartSettings).guarded or own.steps or own.client_images


def _check(settings: Settings) -> None:
    if settings.generates and not settings.section(WarmStartSettings).images:
        raise ValueError(f"warm_start.images is 0, but {base_of(settings.method)} would still draw")
    if solves(settings) or not settings.generates:
        return
    require_validation(settings, "warm_start.guarded", settings.section(WarmStartSettings).guarded)
    require_validation(settings, "rehearsal.steps", settings.section(RehearsalSettings).steps)


METHOD = Declaration(
    name="best",
    code="fedfill.methods.best.method:Best",
    builds_on="gpt-fl",
    switch="warm_start.enabled",
    also_needs=_guards_or_rehearses,
    sections={"rehearsal": RehearsalSettings},
    reads={
        "rehearsal": lambda settings: not solves(settings),
        # For the zero-shot score of a class that no client holds.
        **dict.fromkeys(
            ("scorer", "prompts.template"),
            lambda s: solves(s) and s.data.kind == "image" and not s.data.multi_label,
        ),
    },
    check=_check,
    multi_label=True,
)
