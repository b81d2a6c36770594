"""A classifier as one ONNX file, with its preprocessing after the resize."""

import contextlib
import io
import json
import logging
import warnings

import numpy as np
import torch
from torch import nn

from fedfill.base.errors import InputError, missing_extra
from fedfill.training.blueprints import BLUEPRINTS
from fedfill.training.classifier import Classifier

INPUT, OUTPUT = "pixels", "scores"
TOLERANCE = 1e-3


class _Whole(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.network, self._classifier = classifier.network, classifier

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        images = pixels.permute(0, 3, 1, 2).float() / 255
        outputs = self.network(self._classifier.blueprint.normalise(images))
        return self._classifier.objective.probabilities(outputs / self._classifier.temperature)


def to_onnx(classifier: Classifier) -> bytes:
    """It is run once against the model itself, at another batch size than it was traced with."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401  (torch imports it only once it is under way)
    except ImportError:
        raise missing_extra("Exporting to ONNX", "onnx") from None
    blueprint = classifier.blueprint
    if not isinstance(blueprint, BLUEPRINTS):
        raise InputError(f"A model of the kind {blueprint.kind} cannot be exported to ONNX.")
    pixels = np.random.default_rng(0).integers(1, 256, (3, *blueprint.medium.shape), np.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program = torch.onnx.export(
                _Whole(classifier).eval(),
                (torch.from_numpy(pixels[:2]),),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: "batch"},),
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"{blueprint.architecture} cannot be exported.", str(error)) from None
    assert program
    calibration = classifier.calibration and classifier.calibration.model_dump(mode="json")
    about = blueprint.model_dump(mode="json") | {"calibration": calibration}
    program.model.metadata_props["fedfill"] = json.dumps(about, ensure_ascii=False)
    classes = json.dumps(blueprint.classes, ensure_ascii=False)
    program.model.metadata_props["classes"] = classes
    if blueprint.multi_label:
        program.model.metadata_props["thresholds"] = json.dumps(classifier.thresholds())
    program.model.graph.outputs[0].doc_string = f"The probability of each of {classes}"
    content = program.model_proto.SerializeToString()
    (scores,) = onnxruntime.InferenceSession(content).run(None, {INPUT: pixels})
    with torch.no_grad():  # in float32, as the file is, whatever a backbone embeds in
        outputs = classifier.forward(pixels).cpu() / classifier.temperature
    expected = classifier.objective.probabilities(outputs)
    if not np.allclose(scores, expected, atol=TOLERANCE):
        raise InputError(
            f"As ONNX, {blueprint.architecture} gives other scores. Nothing was written."
        )
    return content
