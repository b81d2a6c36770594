"""Early stopping, by the validation data that clients hold back."""

import math

from fedfill.engine.method import method_of
from fedfill.engine.run import Run
from fedfill.runs.records import RoundRecord


def best_round(run: Run) -> int:
    """The round whose model to export. Without early stopping, that is the last."""
    return _standing(run)[0]


def reason_to_stop(run: Run) -> str | None:
    """Why no further round should be played, however many were planned."""
    if (method := method_of(run.settings)).spent(run):
        return f"{run.settings.method} has nothing left to do, or no budget for it."
    patience, (best, misses) = method.stopping(run).patience, _standing(run)
    if patience is None or misses < patience:
        return None
    return f"No later round beat round {best} on validation data, so its model is kept."


def _standing(run: Run) -> tuple[int, int]:
    """The best round, and how many rounds since then were seen to be no better.

    A round that shares no client with the best says nothing of it. It becomes the yardstick for its
    own clients, so that a run whose first clients never return can still make progress.
    """
    stopping = method_of(run.settings).stopping(run)
    manifests = run.folder.manifests()[run.start.first_round - 1 :] if stopping.patience else []
    yardsticks: list[RoundRecord] = []  # the best comes first
    misses = 0
    for new in (each for each in manifests if not each.skipped):
        old = next((y for y in yardsticks if y.scorers & new.scorers), None)
        unrivalled = not yardsticks or not yardsticks[0].scorers
        if unrivalled or (old and _gains(new, old, stopping.min_gain)):
            yardsticks, misses = [new], 0
        elif old:
            misses += 1
        elif new.scorers:
            yardsticks.append(new)
    return yardsticks[0].round if yardsticks else run.folder.rounds_done(), misses


def _gains(new: RoundRecord, old: RoundRecord, min_gain: float) -> bool:
    """Only sites that scored both count, or a hard site's absence would look like a gain.

    Under noise a `min_gain` must be shown beyond it. Without one, only a clear loss is no gain.
    """
    if (later := new.noised_validation) and (earlier := old.noised_validation):
        margin = math.hypot(later.margin, earlier.margin)
        return later.accuracy > earlier.accuracy + (min_gain + margin if min_gain else -margin)
    both = new.validation.keys() & old.validation.keys()
    now, then = new.merit(both), old.merit(both)
    return now is not None and then is not None and now > then + min_gain
