"""What the scorer gets right with no training at all."""

from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device
from fedfill.engine.method import method_of
from fedfill.modalities.run_data import coordinator_data, read_splits
from fedfill.settings import Settings
from fedfill.synthesis.scorer import ClipScorer
from fedfill.synthesis.zero_shot import zero_shot_labels


def zero_shot_accuracy(settings: Settings) -> float:
    """Each test image gets the class whose `prompts.template` is nearest to it."""
    if settings.data.kind != "image" or not (medium := method_of(settings).medium()):
        raise InputError("--zero-shot uses scorer.model, which reads only images.")
    if settings.data.multi_label:
        raise InputError("--zero-shot names one class, and does not go with data.multi_label.")
    if settings.sites.exchange:
        classes, test = (data := coordinator_data(settings, medium)).classes, data.test
    else:
        classes, _, test, _ = read_splits(settings, medium)
    if test is None:
        raise InputError("--zero-shot needs data.test.")
    scorer = ClipScorer(settings.scorer.model, choose_device(settings.device))
    answers = zero_shot_labels(scorer, settings.prompts.template, classes, test)
    return float((answers == test.labels).mean())
