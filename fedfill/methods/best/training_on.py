"""Training on from a solved head, only where clients' validation data could show a gain."""

import math
from dataclasses import replace

from fedfill.engine.forecast import Forecast
from fedfill.engine.run import Loaded, Run
from fedfill.engine.stopping import best_round
from fedfill.methods.frozen.records import Solved
from fedfill.runs.records import RoundRecord
from fedfill.settings import Settings
from fedfill.settings.federation import StoppingSettings
from fedfill.training.tally import Tally

PATIENCE = 3
LEAST_ERRORS = 20  # among fewer, no likely gain stands out from chance
LEAST_SAMPLES = 30  # of a class: validation data would not show the loss of a rarer one


def why_not(run: Run) -> str | None:
    if not (first := _solving_round(run)) or not (solution := Solved(**first.details).solution):
        return None
    if min(solution.by_class.values()) < LEAST_SAMPLES:
        return f"a class has under {LEAST_SAMPLES} real samples, and could be lost unnoticed"
    if (errors := _errors(first)[0]) < LEAST_ERRORS:
        return f"the {errors} errors on validation data are too few to show a gain"
    return None


def in_words(run: Run) -> str:
    if reason := why_not(run):
        return f"The backbone was not trained on, as {reason}."
    first, done = run.start.first_round, run.folder.rounds_done()
    if done == first:
        return "No round was left to train the backbone on."
    if (kept := best_round(run)) == first:
        return f"Training on for {done - first} rounds brought no clear gain, and was undone."
    before, after = (m.merit(m.validation) for m in map(run.folder.manifest, (first, kept)))
    what = "balanced " * run.settings.data.multi_label + "validation accuracy"
    return f"Training on raised the {what} from {before:.1%} to {after:.1%}."


def stopping(run: Run) -> StoppingSettings:
    """A gain must exceed the standard error of the solved head's score."""
    own, first = run.settings.stopping, _solving_round(run)
    if first and first.skipped:
        return own  # no head was solved, so there is none to fall back on
    errors, seen = _errors(first) if first else (0, 0)
    error = math.sqrt(errors) / (seen + 1)
    if first and first.by_label:
        error = Tally.total(first.by_label.values()).balanced_error
    least = max(own.min_gain, error)
    return StoppingSettings(patience=own.patience or PATIENCE, min_gain=least)


def under_noise(settings: Settings, trains_on: bool) -> StoppingSettings:
    """Any gain must be shown beyond the noise."""
    own = settings.stopping
    if not trains_on:
        return StoppingSettings()
    return StoppingSettings(patience=own.patience or PATIENCE, min_gain=own.min_gain or 0.001)


def forecast(run: Loaded, whole: Forecast) -> Forecast:
    """Real sites' counts are not known beforehand."""
    by_class = zip(*(each.train for each in run.data.holdings().values()), strict=True)
    if min(map(sum, by_class), default=LEAST_SAMPLES) < LEAST_SAMPLES:
        remark = f"No training follows, as a class has under {LEAST_SAMPLES} real samples."
        return replace(whole, trains=False, remarks=(*whole.remarks, remark))
    remark = (
        "Training follows only if validation data could show a gain, and ends after"
        f" {run.settings.stopping.patience or PATIENCE} rounds without one."
    )
    return replace(whole, may_stop=True, remarks=(*whole.remarks, remark))


def _solving_round(run: Run) -> RoundRecord | None:
    number = run.start.first_round
    return run.folder.manifest(number) if run.folder.rounds_done() >= number else None


def _errors(manifest: RoundRecord) -> tuple[int, int]:
    counts = manifest.validation.values()
    return sum(seen - right for right, seen in counts), sum(seen for _, seen in counts)
