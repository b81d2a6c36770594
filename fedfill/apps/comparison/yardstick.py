"""What the scorer gets right with no training at all."""

from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device
from fedfill.base.progress import track
from fedfill.engine.method import method_of
from fedfill.modalities.image.decoding import decode
from fedfill.modalities.run_data import coordinator_data, read_splits
from fedfill.settings import Settings
from fedfill.synthesis.scorer import BATCH_SIZE, ClipScorer


def zero_shot_accuracy(settings: Settings) -> float:
    """Each test image gets the class whose `prompts.template` is nearest to it."""
    if settings.data.kind != "image" or not (medium := method_of(settings).medium()):
        raise InputError("--zero-shot uses scorer.model, which reads only images.")
    if settings.sites.exchange:
        classes, test = (data := coordinator_data(settings, medium)).classes, data.test
    else:
        classes, _, test, _ = read_splits(settings, medium)
    if test is None:
        raise InputError("--zero-shot needs data.test.")
    scorer, template = (
        ClipScorer(settings.scorer.model, choose_device(settings.device)),
        settings.prompts.template,
    )
    texts = scorer.texts([template.replace("{subject}", classes.subject(n)) for n in classes.names])
    right = 0
    for start in track(range(0, len(test), BATCH_SIZE), "Scoring without training"):
        rows = slice(start, start + BATCH_SIZE)
        images = scorer.images([decode(entry.content) for entry in test.entries[rows]])
        right += int(((images @ texts.T).argmax(1) == test.labels[rows]).sum())
    return right / len(test)
