"""The methods that are installed: every package in `fedfill/methods/`, and others' entry points.

Nothing else outside that folder names a method.
"""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType

from fedfill.settings.declaration import Declaration

ENTRY_POINTS = "fedfill.methods"
PLAIN = "fedavg"  # what a recipe builds on, unless it or the one before it says otherwise
DEFAULT = "flick"  # without any recipe
RECOMMENDED = "best"
WITHOUT_GENERATOR = "best-real"
SOLVED = "frozen"  # the baseline of any recipe on a frozen backbone
ALONE = "local"  # in which no client learns from another
USUAL_RECIPES = (PLAIN, "tuned", DEFAULT, RECOMMENDED)  # of the demo, and of a comparison
PROBE = "fedfill.methods.gpt_fl.probe:WarmStartProbe"


@cache
def packages() -> list[ModuleType]:
    folders = iter_modules([str(Path(__file__).parents[1] / "methods")])
    own = [import_module(f"fedfill.methods.{each.name}") for each in folders if each.ispkg]
    return [*own, *(point.load() for point in entry_points(group=ENTRY_POINTS))]


@cache
def declarations() -> dict[str, Declaration]:
    """Each after the one that it builds on."""
    found = {package.METHOD.name: package.METHOD for package in packages()}

    def depth(name: str | None) -> int:
        return 1 + depth(found[name].builds_on) if name else 0

    return {name: found[name] for name in sorted(found, key=depth)}


def spelt_as_known(name: str, known: Iterable[str]) -> str:
    """Papers write FedAvg."""
    return next((each for each in known if each.casefold() == name.casefold()), name)


def lineage(name: str | None) -> list[Declaration]:
    return [*lineage(declarations()[name].builds_on), declarations()[name]] if name else []
