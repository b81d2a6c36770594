"""What makes a training loop safe for tiny data sets and repeatable across threads."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedfill.data.pixel_view import AnyPixels, Rows
from fedfill.training.classifier import Classifier

VALUES_PER_FETCH = 2**19

Batch = tuple[torch.Tensor, torch.Tensor]  # images and their targets

_global_generator = threading.Lock()


def shuffled_batches(count: int, size: int, random: np.random.Generator) -> list[NDArray[np.int64]]:
    """Every row once. A lone last row joins the batch before it, for BatchNorm's sake."""
    last_cut = count - 1 if size > 1 else count
    return np.split(random.permutation(count), range(size, last_cut, size))


def fetched(
    classifier: Classifier, pixels: AnyPixels, labels: NDArray[np.int64], batches: Sequence[Rows]
) -> Iterator[Batch]:
    """Each batch's images and targets. Small ones come several at once, which saves calls."""
    at_once = max(1, VALUES_PER_FETCH // max(1, len(batches[0]) * math.prod(pixels.shape[1:])))
    for start in range(0, len(batches), at_once):
        some = batches[start : start + at_once]
        rows, sizes = np.concatenate(some), list(map(len, some))
        images = classifier.images(pixels, rows)
        targets = torch.from_numpy(labels[rows]).to(classifier.device)
        yield from zip(images.split(sizes), targets.split(sizes), strict=True)


def set_training_mode(network: nn.Module, batch_size: int, freeze_norm: bool = False) -> None:
    """One image has no batch statistics, so BatchNorm then uses its running ones."""
    network.train()
    for module in network.modules():
        if isinstance(module, _BatchNorm) and (freeze_norm or batch_size == 1 or is_frozen(module)):
            module.eval()


def is_frozen(module: nn.Module) -> bool:
    return not module.state_dict()


def norm_tensors(network: nn.Module) -> set[str]:
    """The names of the normalisation layers' parameters and statistics."""
    return {
        f"{prefix}.{name}"
        for prefix, module in network.named_modules()
        if isinstance(module, _BatchNorm | nn.GroupNorm | nn.LayerNorm)
        for name in module.state_dict()
    }


@contextmanager
def seeded_dropout(classifier: Classifier, seed: int) -> Iterator[None]:
    """Dropout draws from PyTorch's one global generator, so models with it train one at a time."""
    if not any(map(_drops, classifier.network.modules())):
        yield
        return
    with _global_generator:
        torch.manual_seed(seed)
        yield


def _drops(module: nn.Module) -> bool:
    # The names under which torch and timm keep the rates of dropout and stochastic depth.
    rates = (getattr(module, name, 0) for name in ("p", "prob", "drop_prob", "drop_rate"))
    return any(isinstance(rate, float) and rate > 0 for rate in rates)
