"""A comparison as one flow, with each of its runs as a subflow."""

import logging
from collections.abc import Sequence
from contextvars import ContextVar

from prefect import flow

from fedfill.apps.comparison import presentation
from fedfill.apps.comparison.plan import Trial
from fedfill.apps.comparison.standings import Comparison, judge
from fedfill.apps.comparison.yardstick import zero_shot_accuracy
from fedfill.base.errors import InputError
from fedfill.engine.admission import open_run
from fedfill.report.results import Result
from fedfill.runs.damage import require_intact
from fedfill.runs.run_folder import REPORT_FILE, RunFolder
from fedfill.storage.store import Store
from flows.run import execute

logger = logging.getLogger("fedfill")

# Settings name files, so they must not be the flow's parameters, which Prefect stores.
_TRIALS: ContextVar[Sequence[Trial]] = ContextVar("trials")


@flow(name="fedfill compare")
def compare_flow(out: str) -> None:
    trials = _TRIALS.get()
    for count, trial in enumerate(trials, start=1):
        folder, settings = RunFolder(f"{out}/{trial.key}"), trial.settings
        logger.info("Run %d of %d: %s", count, len(trials), folder.url)
        if folder.exists(REPORT_FILE) and folder.settings() == settings and _is_over(folder):
            require_intact(folder)
            continue
        try:
            # One that went on with other data would have had more rounds than its rivals.
            with open_run(settings, folder.url, set_aside=False, goes_on=False) as run:
                execute(run)
        except InputError as error:
            # Prefect stores the message too, and the lines after its first may name files.
            first, _, rest = str(error).partition("\n")
            raise InputError(first, f"{rest}\n{error.detail}".strip("\n")) from None


def compare(
    trials: Sequence[Trial], place: str, target: float | None, zero_shot: bool
) -> Comparison:
    out = Store.at(place)
    presentation.require_room(out)
    if out.names() and "runs" not in out.names():
        raise InputError(f"{out.url} holds other files than a comparison's. Choose another --out.")
    variants: dict[str, list[Trial]] = {}
    for trial in trials:
        variants.setdefault(trial.variant, []).append(trial)
    # First, so that a missing model stops the comparison before its runs and not after them.
    yardsticks = {
        n: zero_shot_accuracy(own[0].settings) for n, own in variants.items() if zero_shot
    }
    _TRIALS.set(trials)
    compare_flow(out.url)
    comparison = Comparison(
        seeds=list(dict.fromkeys(trial.settings.seed for trial in trials)),
        scored_on=Result.read(RunFolder(f"{out.url}/{trials[0].key}")).scored_on,
        variants=[judge(name, own, out.url, target) for name, own in variants.items()],
    )
    for variant in comparison.variants:
        variant.zero_shot = yardsticks.get(variant.name)
    presentation.write(comparison, out)
    return comparison


def _is_over(folder: RunFolder) -> bool:
    summary = folder.summary()
    return folder.finished() and (
        summary["stopped_early"] or summary["rounds"] == folder.settings().rounds
    )
