"""The end of a run: the exported model and summary.json."""

from collections import Counter
from typing import Any

from fedfill.base import incidents
from fedfill.base.errors import InputError, bullets
from fedfill.base.hardware import ALL_THREADS, use_threads
from fedfill.engine.card.origin import describe_model
from fedfill.engine.differences import differences
from fedfill.engine.graph import Scheduler
from fedfill.engine.method import method_of
from fedfill.engine.rounds import after_the_rounds, record_versions
from fedfill.engine.run import Run
from fedfill.engine.stopping import best_round
from fedfill.runs import format_1
from fedfill.runs.privacy.statement import guarantees
from fedfill.runs.versions import checkpoint
from fedfill.storage.message import Message
from fedfill.training.tally import NotFiniteError

MOST_REASONS = 10
SLOWER = "Lower training.learning_rate or set training.clip_norm, and start anew."


class UntrainedError(InputError):
    """There is no model to export."""


def _require_progress(run: Run) -> None:
    # A scheduled run has its standing model to fall back on.
    first = 1 if run.start.checkpoint else run.folder.record().begun
    manifests = run.folder.manifests()[first - 1 :]
    if all(manifest.skipped for manifest in manifests):
        record_versions(run)
        reasons = Counter(f"{n}: {why}" for each in manifests for n, why in each.excluded.items())
        diverged = any("NaN or infinity" in reason or "not finite" in reason for reason in reasons)
        advice = SLOWER if diverged else "Mend the cause, then raise rounds or start anew."
        if run.folder.record().changes and not diverged:
            advice = "Mend the cause, and repeat the command."
        raise UntrainedError(
            f"Every round was skipped, so no model was trained or exported. {advice}"
            " Updates were left out for these reasons:"
            + bullets([reason for reason, _ in reasons.most_common()], MOST_REASONS)
        )


def finish(run: Run, scheduler: Scheduler) -> dict[str, Any]:
    _require_progress(run)
    use_threads(ALL_THREADS)
    manifests, best = run.folder.manifests(), best_round(run)
    if run.settings.stopping.patience and not any(each.scorers for each in manifests):
        incidents.report("No client gave validation counts, so stopping.patience had no effect.")
    method = method_of(run.settings)
    try:
        with after_the_rounds(run, scheduler) as r:
            state = method.state.from_message(Message.from_bytes(checkpoint(run.folder, best)))
            exported = method.export(r, state)
            exported |= {key: each for key, each in differences(r).model_dump().items() if each}
    except NotFiniteError as error:
        record_versions(run)
        raise UntrainedError(
            f"Training diverged, so no model was exported. {error} {SLOWER}"
        ) from None
    summary = {
        "format": 1,
        "method": run.settings.method,
        "rounds": len(manifests),
        "rounds_skipped": [manifest.round for manifest in manifests if manifest.skipped],
        "stopped_early": len(manifests) < run.last_round,
        "model_round": best,
        "seconds": sum(manifest.seconds for manifest in manifests),
        "accuracy_by_round": [manifest.accuracy for manifest in manifests],
        "images_generated": 0,
        "images_skipped": run.data.skipped,
        "left_out": _left_out(run),
        **exported,
        "secure": all(manifest.secure for manifest in manifests),
        "privacy": guarantees(manifests, r.draft.privacy),
        "incidents": incidents.collect(),
    }
    describe_model(run, summary)
    run.folder.save_summary(summary)
    record_versions(run)
    return summary


def _left_out(run: Run) -> dict[str, int]:
    is_late = run.data.left_out and format_1.trained_on_overlap(run.folder, run.data.holdings())
    late = " (only since the run was resumed, so its scores may be too high)" if is_late else ""
    return {f"{reason}{late}": count for reason, count in run.data.left_out.items()}
