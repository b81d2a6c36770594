"""Finding, on this machine, the lists of what a model was trained on. None travels with it."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from fedfill.base.errors import InputError
from fedfill.base.site_states import states_folder
from fedfill.runs.history.project import Project
from fedfill.runs.model_files import run_around
from fedfill.runs.origin import read_origin
from fedfill.runs.run_folder import EARLIER_FOLDER, RunFolder
from fedfill.runs.usage import USAGE_FOLDER, Lineage, Usage, Use, usage_file
from fedfill.storage.store import Store

RUNS = (f"runs/*/{USAGE_FOLDER}", f"runs/{EARLIER_FOLDER}/*/{USAGE_FOLDER}")  # in a project

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lists:
    usage: Usage = field(default_factory=lambda: Usage({}, []))
    doubt: str | None = None  # why a sample that is not listed may still have been trained on

    @classmethod
    def of(cls, model: Store, run: str | None = None) -> Self:
        """From `run`, or else the run or project around it, and from the sites that run here."""
        if not (origin := read_origin(model)):
            if run:
                raise InputError(f"{model.url} does not say which run made it, so --run is no use.")
            return cls(doubt="the model does not say which run made it")
        if run and not RunFolder.existing(run).exists(usage_file(origin.run)):
            raise InputError(f"{run} has no list of the run {origin.run}, which made this model.")
        homes: Iterable[Store] = [RunFolder.at(run)] if run else _runs_near(model)
        in_runs, at_sites = _read(homes, origin.lineage), _read(_sites(), origin.lineage)
        found = {each: in_runs[each] + at_sites[each] for each in origin.lineage}
        missing = [each for each, uses in found.items() if not any(u.part == "train" for u in uses)]
        usage = Usage({each: uses for each, uses in found.items() if uses}, missing)
        return cls(usage, _doubt(origin.run, missing, in_runs, at_sites))

    def warn(self) -> None:
        if self.doubt:
            logger.warning("It may have been trained on unlisted files too: %s.", self.doubt)


def _doubt(
    run: str, missing: list[str], in_runs: dict[str, list[Use]], at_sites: dict[str, list[Use]]
) -> str | None:
    if run in missing:
        return "its list is not at hand, and stays in the folder of a simulated run or at each site"
    if missing:
        return f"the list of the run {missing[0]}, from which it went on, is not at hand"
    if sites := sorted({use.client for uses in at_sites.values() for use in uses}):
        return f"the list is only that of {', '.join(sites)}, and other sites keep their own"
    if (first := max(min(use.round for use in uses) for uses in in_runs.values())) > 1:
        return f"the list begins with round {first}"
    return None


def _read(homes: Iterable[Store], lineage: Lineage) -> dict[str, list[Use]]:
    found: dict[str, list[Use]] = {run: [] for run in lineage}
    for home in homes:
        for run, uses in Usage.read(home, lineage).by_run.items():
            found[run] += uses
    return found


def _runs_near(model: Store) -> Iterator[Store]:
    above = filter(None, [run_around(model)])
    projects = filter(None, map(Project.around, (model, Store.at(Path.cwd() / "_"))))
    places = {p.parent for each in projects for pattern in RUNS for p in each.root.glob(pattern)}
    yield from map(Store, dict.fromkeys([*(each.url for each in above), *map(str, sorted(places))]))


def _sites() -> Iterator[Store]:
    return (Store(place.parent) for place in sorted(states_folder().glob(f"*/{USAGE_FOLDER}")))
