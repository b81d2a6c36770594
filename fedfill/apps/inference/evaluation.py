"""A model's scores on labelled data."""

from fedfill.apps.inference.loaded import HeadUsed, LoadedModel
from fedfill.apps.inference.reading import read_labelled
from fedfill.data.listing import USUAL
from fedfill.settings.data import DataSettings
from fedfill.training.metrics import Evaluation, evaluate_logits


def evaluate(
    model: LoadedModel,
    source: str,
    skip_unreadable: bool,
    rules: DataSettings = USUAL,
    insists: bool = False,
) -> tuple[Evaluation, HeadUsed | None]:
    """With `insists`, the rules are meant for this very data, and each must apply."""
    data = read_labelled(model.classifier, source, skip_unreadable, rules, insists)
    logits, head = model.finish(model.begin(data.pixels))
    return evaluate_logits(logits, data, model.classifier.blueprint.classes), head
