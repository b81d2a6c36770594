"""Early stopping, by the validation data that clients hold back."""

from fedfill.federation.run import Run
from fedfill.storage.records import RoundRecord, share_right


def best_round(run: Run) -> int:
    """The round whose model to export. Without early stopping, that is the last."""
    manifests = run.folder.manifests()[run.start.first_round - 1 :]
    if not run.settings.stopping.patience or not manifests:
        return run.folder.rounds_done()
    best = manifests[0]
    for manifest in manifests[1:]:
        if _gains(manifest, best, run.settings.stopping.min_gain):
            best = manifest
    return best.round


def stalled(run: Run) -> bool:
    if run.method.spent(run):
        return True
    patience = run.settings.stopping.patience
    return patience is not None and run.folder.rounds_done() - best_round(run) >= patience


def _gains(new: RoundRecord, best: RoundRecord, min_gain: float) -> bool:
    """Only sites that scored both count, or a hard site's absence would look like a gain."""
    both = new.validation.keys() & best.validation.keys()
    now, then = (share_right(each.validation[name] for name in both) for each in (new, best))
    if now is None or then is None:
        return new.validation_accuracy is not None
    return now > then + min_gain
