"""The end of a run: the exported model and summary.json."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from fedfill import incidents
from fedfill.errors import InputError, bullets
from fedfill.federation.run import Run
from fedfill.federation.stopping import best_round
from fedfill.hardware import ALL_THREADS, use_threads
from fedfill.pool.versions import checkpoint, keep_versions
from fedfill.privacy.statement import guarantees
from fedfill.storage.message import Message
from fedfill.storage.run_folder import STINTS_FOLDER

VERSION_SECONDS = 5
MOST_REASONS = 10


class UntrainedError(InputError):
    """There is no model to export."""


def require_progress(run: Run) -> None:
    manifests = run.folder.manifests()
    if all(manifest.skipped for manifest in manifests):
        version(run)
        reasons = Counter(f"{n}: {why}" for each in manifests for n, why in each.excluded.items())
        raise UntrainedError(
            "Every round was skipped, so no model was trained or exported. Mend the cause, then"
            " raise rounds or start anew. Updates were left out for these reasons:"
            + bullets([reason for reason, _ in reasons.most_common()], MOST_REASONS)
        )


def finish(run: Run, more: Mapping[str, Any]) -> dict[str, Any]:
    """`more` is what the steps after the last round have to say."""
    require_progress(run)
    use_threads(ALL_THREADS)
    manifests, best = run.folder.manifests(), best_round(run)
    if run.settings.stopping.patience and not any(each.validation for each in manifests):
        incidents.report("No client gave validation counts, so stopping.patience had no effect.")
    summary = {
        "format": 1,
        "method": run.settings.method,
        "rounds": len(manifests),
        "rounds_skipped": [manifest.round for manifest in manifests if manifest.skipped],
        "stopped_early": len(manifests) < run.settings.rounds,
        "model_round": best,
        "seconds": sum(manifest.seconds for manifest in manifests),
        "accuracy_by_round": [manifest.accuracy for manifest in manifests],
        "images_generated": 0,
        "images_skipped": run.data.skipped,
        "left_out": _left_out(run),
        **run.method.export(run, Message.from_bytes(checkpoint(run.folder, best))),
        **more,
        "privacy": guarantees(manifests),
        "incidents": incidents.collect(),
    }
    run.folder.save_summary(summary)
    version(run)
    return summary


def _left_out(run: Run) -> dict[str, int]:
    """The first release trained on what overlaps with scored data, and its record shows it."""
    if not run.data.left_out:
        return {}
    begun, now = run.folder.record().clients, run.data.holdings()
    # A scheduled run's data may shrink for other reasons.
    is_late = not (run.folder / STINTS_FOLDER).names() and any(
        sum(begun[name].train) > sum(now[name].train) for name in begun.keys() & now.keys()
    )
    late = " (only since the run was resumed, so its scores may be too high)" if is_late else ""
    return {f"{reason}{late}": count for reason, count in run.data.left_out.items()}


def version_round(run: Run) -> None:
    """Tiny rounds get their versions several at a time."""
    if run.settings.subflows or run.versioned.due(VERSION_SECONDS):
        version(run)


def version(run: Run) -> None:
    keep_versions(run.folder, run.settings.history, best_round(run))
