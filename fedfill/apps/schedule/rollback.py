"""Taking a promotion back, and undoing that.

Only this machine's `own` settings say where to push. The folder's may be a colleague's.
"""

from collections.abc import Callable

from fedfill.apps.curation.sharing import push_as_set
from fedfill.base.errors import InputError
from fedfill.engine.admission import make_ready
from fedfill.engine.promoted import publish_standing
from fedfill.report.page import write_report
from fedfill.runs.run_folder import RunFolder
from fedfill.runs.stints import (
    Reversal,
    Stint,
    good_stints,
    read_stints,
    restorable_stints,
    reversal_file,
    what_stands,
)
from fedfill.runs.versions import keep_versions
from fedfill.settings.sharing import HistorySettings
from fedfill.storage.lock import sole_writer


def roll_back(folder: RunFolder, number: int | None, reason: str, own: HistorySettings) -> str:
    """Remove the standing model, which must be that stint's if a number is given."""
    removed = _reverse(folder, lambda stints: _to_remove(stints, number), reason, own)
    again = f"The model of stint {removed.plan.parent} stands again."
    return f"Stint {removed.number} was rolled back. {again}"


def undo(folder: RunFolder, number: int | None, reason: str, own: HistorySettings) -> str:
    """Put that stint's model back, or else the one that was removed last."""
    restored = _reverse(folder, lambda stints: _to_restore(stints, number), reason, own)
    return f"The rollback was undone. The model of stint {restored.number} stands again."


def _to_remove(stints: list[Stint], number: int | None) -> Stint:
    good = good_stints(stints)
    if number is not None and number not in [each.number for each in good[-1:]]:
        raise InputError(
            f"Nothing was rolled back, as stint {number}'s is not the standing model."
            f" {what_stands(stints)} Models are removed one at a time, the latest first."
        )
    if len(good) < 2:
        raise InputError("There is no earlier promoted model to go back to.")
    return good[-1]


def _to_restore(stints: list[Stint], number: int | None) -> Stint:
    if found := [each for each in restorable_stints(stints) if number in (None, each.number)]:
        return found[-1]
    removed = [s for s in stints if s.outcome == "rolled back" and number in (None, s.number)]
    if not removed:
        raise InputError(
            f"Stint {number} is not rolled back." if number else "No model is rolled back."
        )
    raise InputError(
        f"Stint {removed[-1].number} can return only in place of stint {removed[-1].plan.parent},"
        f" which it went on from. {what_stands(stints)}"
    )


def _reverse(
    folder: RunFolder, choose: Callable[[list[Stint]], Stint], reason: str, own: HistorySettings
) -> Stint:
    with sole_writer(folder):
        make_ready(folder)
        stint = choose(read_stints(folder))
        folder.save(reversal_file(stint.number, len(stint.reversals)), Reversal(reason=reason))
        publish_standing(folder)
        if folder.finished():
            write_report(folder)
        keep_versions(folder, folder.settings().history)
        push_as_set(folder, own)
        return stint
