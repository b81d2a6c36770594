"""When a model says "unsure" or "none of these" in place of an answer."""

from dataclasses import dataclass
from typing import Literal, Self

from torch import Tensor

from fedfill.apps.inference.loaded import LoadedModel
from fedfill.base.errors import InputError
from fedfill.training.calibration import PERCENTS, Cut, lead, sureness
from fedfill.training.objectives import Objective

Reason = Literal["unsure", "none of these"]


@dataclass(frozen=True)
class Declining:
    unsure: Cut | None = None
    none_of_these: Cut | None = None

    @classmethod
    def at(cls, model: LoadedModel, unsure: int | None, none_of_these: int | None) -> Self:
        """Each is the percentage of samples like the validation data that may get that reply."""
        blueprint = model.classifier.blueprint
        if none_of_these and blueprint.multi_label:
            raise InputError('With several labels, an answer that has none is "none of these".')
        if none_of_these and len(blueprint.classes) < 3:
            raise InputError(
                "With two classes, a stranger scores just as a doubtful case does. Have the model"
                ' say "unsure" instead.'
            )
        return cls(*(_cut(model, each) if each else None for each in (unsure, none_of_these)))

    def __bool__(self) -> bool:
        return bool(self.unsure or self.none_of_these)

    def reasons(self, objective: Objective, logits: Tensor) -> list[Reason | None]:
        least_sure = self.unsure.sureness if self.unsure else 0
        least_lead = self.none_of_these.lead if self.none_of_these else -1
        return [
            "none of these" if ahead < least_lead else "unsure" if sure < least_sure else None
            for ahead, sure in zip(lead(logits), sureness(objective, logits), strict=True)
        ]


NEVER = Declining()


def _cut(model: LoadedModel, percent: int) -> Cut:
    if percent not in PERCENTS:
        known = ", ".join(map(str, PERCENTS))
        raise InputError(f"A rate is one of {known} percent, and not {percent}.")
    if model.store:
        raise InputError("Rates are set for the global head, and not for plug-ins. Pass --global.")
    if not (calibration := model.classifier.calibration):
        raise InputError(
            "This model is not calibrated, so it knows no rates.",
            "A run calibrates on its clients' validation counts. Under an ε it has no exact ones."
            " For a model of an earlier release, repeat the run's command.",
        )
    if calibration.margin is not None:
        raise InputError("This model was calibrated under an ε, whose noise would swamp any rate.")
    if percent not in (cuts := {cut.percent: cut for cut in calibration.cuts}):
        raise InputError(
            f"A rate of {percent}% needs {-(-100 // percent) - 1} validation samples, and this"
            f" model had {calibration.samples}. Choose a higher rate, or hold back more data."
        )
    return cuts[percent]
