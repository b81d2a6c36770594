"""Keeping the list of what a run uses, for the data in its own process."""

from fedfill.data.dataset import Samples
from fedfill.data.entry import Side
from fedfill.engine.run import Opened
from fedfill.runs import format_1
from fedfill.runs.usage import COORDINATOR, note_use, usage_file


def note_run_data(run: Opened) -> None:
    """Before any of it is used. Real sites keep lists of their own."""
    parts: dict[tuple[str, Side], Samples | None] = {(COORDINATOR, "test"): run.data.test}
    for name, own in run.data.clients.items():
        parts |= {(name, "train"): own.train, (name, "validation"): own.validation}
    number = 1 if _is_as_begun(run) else run.folder.rounds_done() + 1
    note_use(run.folder, run.id, number, parts, run.network.blueprint if run.network else None)


def _is_as_begun(run: Opened) -> bool:
    """Then a list that is lost, or that an earlier release never wrote, can be made whole."""
    return (
        not run.folder.exists(usage_file(run.id))
        and not run.folder.record().changes
        and run.folder.record().inputs.get("data") == run.data.fingerprint
        and not format_1.trained_on_overlap(run.folder, run.data.holdings())
    )
