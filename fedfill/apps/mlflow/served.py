"""What MLflow loads from an exported folder. Files come as bytes, so no request names a path."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from fedfill.apps.inference.declining import Declining
from fedfill.apps.inference.loaded import LoadedModel
from fedfill.apps.inference.prediction import answers
from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device
from fedfill.data.entry import UnreadableError
from fedfill.data.pixel_view import Pixels

INPUT = "file"
RATES = ("unsure", "none_of_these")


class Served:
    def __init__(self, model: LoadedModel) -> None:
        self._model = model

    def predict(self, files: pd.DataFrame, params: Mapping[str, int] | None = None) -> pd.DataFrame:
        names = [f"file {number}" for number in range(1, len(files) + 1)]
        try:
            declining = Declining.at(self._model, *map((params or {}).get, RATES))
            if not names:
                raise InputError("The request has no file.")
            logits = self._model.begin(np.stack(list(map(self._read, names, files[INPUT]))))
            found = answers(self._model.classifier, names, logits, declining)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        # As objects, or a missing label would become a NaN, which is no JSON.
        return pd.DataFrame([each.row() for each in found], dtype=object)

    def _read(self, name: str, content: bytes) -> Pixels:
        try:
            return self._model.classifier.blueprint.medium.read(bytes(content))[0]
        except (InputError, UnreadableError) as error:
            raise InputError(f"{name} cannot be read: {error}") from None


def _load_pyfunc(path: str) -> Served:
    """MLflow calls it by this name. A plug-in would make an answer depend on its batch."""
    return Served(LoadedModel.load(path, choose_device("auto"), None, global_head=True))
