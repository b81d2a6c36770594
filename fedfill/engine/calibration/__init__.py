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
    weights = model.weights()
    found = noised.fit(r, weights, share) if validation.is_all_noised(r) else exact.fit(r, weights)
    found = found or kept_calibration(model, r.run.folder / MODEL_FOLDER)
    return replace(model, calibration=found)
