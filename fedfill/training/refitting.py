"""Carrying a network's tensors over to other classes. A class keeps its row, by its name."""

from collections.abc import Callable, Sequence

import torch

from fedfill.base.errors import InputError
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.objectives import THRESHOLDS

NEVER = -1e4  # a bias that no features make up for

# From a tensor as the untrained classifier has it, one with the rows that new classes are to get.
Blank = Callable[[torch.Tensor], torch.Tensor]


def never_answered(untrained: torch.Tensor) -> torch.Tensor:
    """So that an earlier model answers as it always did."""
    return torch.full_like(untrained, NEVER if untrained.ndim == 1 else 0)


def refitted(
    tensors: Weights, earlier: Sequence[str], classifier: Classifier, blank: Blank = torch.clone
) -> Weights:
    """From the `earlier` classes to the classifier's. Names may have a prefix, as moments' do."""
    if (classes := classifier.blueprint.classes) == tuple(earlier):
        return tensors
    rows = {name: row for row, name in enumerate(earlier)}
    places = [place for place, name in enumerate(classes) if name in rows]
    by_class, fitted = _by_class(classifier), dict(tensors)
    for key, tensor in tensors.items():
        if (untrained := by_class.get(key.rpartition("/")[2])) is not None:
            is_threshold = key.endswith(THRESHOLDS)
            fitted[key] = (untrained.clone() if is_threshold else blank(untrained)).to(tensor)
            fitted[key][places] = tensor[[rows[classes[place]] for place in places]]
    return fitted


def _by_class(classifier: Classifier) -> Weights:
    """The tensors that have a row for each class."""
    head = set(map(id, classifier.head()))
    found = {n: p.detach() for n, p in classifier.network.named_parameters() if id(p) in head}
    if {len(each) for each in found.values()} != {len(classifier.blueprint.classes)}:
        raise InputError(
            f"{classifier.blueprint.architecture} does not end in a layer with a row for each"
            " class, so its classes cannot change. Start a new run."
        )
    return found | {n: t for n, t in classifier.network.named_buffers() if n == THRESHOLDS}
