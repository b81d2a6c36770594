"""Calibrating a final model on the clients' validation data, by temperature (Guo et al., 2017)."""

from dataclasses import replace

from fedfill.engine import validation
from fedfill.engine.calibration import exact, noised
from fedfill.engine.round import Round
from fedfill.runs.models import kept_calibration
from fedfill.runs.run_folder import MODEL_FOLDER
from fedfill.training.classifier import Classifier

OPERATIONS = (exact.CALIBRATE, exact.CALIBRATE_POOLED, noised.CALIBRATE)


def calibrated(r: Round, model: Classifier, share: float) -> Classifier:
    """Under an ε it costs that share. Where clients cannot tell again, what they told stays."""
    kept, weights = kept_calibration(model, r.run.folder / MODEL_FOLDER), model.weights()
    if not validation.is_all_noised(r):
        return replace(model, calibration=exact.fit(r, weights) or kept)
    # The share is there only once. Spent twice, it would be missing from the planned rounds.
    if kept or r.run.last_round < (r.settings.privacy.planned_rounds or 0):
        return replace(model, calibration=kept)
    return replace(model, calibration=noised.fit(r, weights, share))
