"""DP-SGD (Abadi et al., 2016), by patient. Nothing in it derives from the run's seed."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from randomgen import ChaCha
from torch import func

from fedfill.base.errors import InputError
from fedfill.data.pixel_view import AnyPixels
from fedfill.settings import Settings
from fedfill.training.batches import set_training_mode
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.descent import Descent
from fedfill.training.local import Guidance
from fedfill.training.loop import fit
from fedfill.training.synthetic import synthetic_loss

DRAWS = 4  # in each value of noise, as the last bits of one would betray it (Holohan and Braghin)


@dataclass(frozen=True)
class Steps:
    """Of DP-SGD."""

    noise: float  # its deviation, over the clipping norm
    sample_rate: float
    count: int


def require_private_layers(classifier: Classifier) -> None:
    from opacus.validators import ModuleValidator

    if classifier.backbone:
        return  # its BatchNorm keeps to the published statistics
    if faults := ModuleValidator.validate(
        classifier.with_weights(classifier.weights()).network.train()
    ):
        raise InputError(
            f"{classifier.blueprint.architecture} has layers that mix a batch's images, such as"
            " BatchNorm, so it cannot train privately.",
            detail=str(faults[0]),
        )


def train_privately(
    classifier: Classifier,
    pixels: AnyPixels,
    labels: NDArray[np.int64],
    groups: Sequence[str],
    settings: Settings,
    steps: Steps,
    guidance: Guidance,
) -> Weights:
    """As `train_locally`, but without the class prior, by which one image changes every loss.

    A patient who is drawn for a step gives it one image. Rows past `groups` are synthetic.
    """
    training, bound, random = settings.training, settings.privacy.clip_norm, secret_generator()
    # vmap cannot tell whether a tensor has its channels last, which GroupNorm asks.
    network = classifier.network.to(memory_format=torch.contiguous_format)
    set_training_mode(network, training.batch_size, freeze_norm=True)
    descent = Descent(network.named_parameters(), training, guidance.round, guidance.correction)
    trained = {name: each for name, each in network.named_parameters() if each.requires_grad}
    augment = classifier.blueprint.medium.augmenter(training.augmentation, random)
    extras = guidance.synthetic and guidance.synthetic.batches(classifier, training.batch_size)
    patients = np.unique(
        [*groups, *map(str, range(len(groups), len(labels)))], return_inverse=True
    )[1]
    by_patient, sizes = patients.argsort(kind="stable"), np.bincount(patients)

    def batch() -> NDArray[np.int64]:
        drawn = random.random(len(sizes)) < steps.sample_rate
        return by_patient[(sizes.cumsum() - 1 - random.integers(sizes))[drawn]]

    def public_loss(rows: NDArray[np.int64]) -> torch.Tensor | None:
        """The real images' part is set as noised gradients. Only the synthetic ones have a loss."""
        total = {name: _noise(each, steps.noise * bound, random) for name, each in trained.items()}
        for start in range(0, len(rows), training.batch_size):  # this only bounds the memory
            some = rows[start : start + training.batch_size]
            images = classifier.blueprint.normalise(augment(classifier.images(pixels, some)))
            targets = torch.from_numpy(labels[some]).to(classifier.device)
            each = _gradient_of_each(
                classifier, images.contiguous(), targets, training.label_smoothing
            )
            lengths = torch.stack([g.flatten(1).norm(dim=1) for g in each.values()]).norm(dim=0)
            kept = (bound / (lengths + 1e-6)).clamp(max=1)
            for name, gradients in each.items():
                total[name] += torch.tensordot(kept, gradients, 1)
        for name, parameter in trained.items():
            # In the parameter's own layout, which the fused optimiser takes for granted.
            mean = total[name] / (steps.sample_rate * len(sizes))
            parameter.grad = torch.empty_like(parameter).copy_(mean)
        if not extras:
            return None
        images, targets = next(extras)
        return guidance.weight * synthetic_loss(classifier, classifier.apply(images), targets)

    fit(descent, (batch() for _ in range(steps.count)), public_loss)
    return descent.mean_gradient()


def secret_generator() -> np.random.Generator:
    return np.random.Generator(ChaCha(key=secrets.randbits(256), rounds=20))


def _noise(like: torch.Tensor, deviation: float, random: np.random.Generator) -> torch.Tensor:
    draws = random.normal(0, deviation / math.sqrt(DRAWS), (DRAWS, like.numel())).sum(0)
    return torch.from_numpy(draws).view(like.shape).to(like.dtype).to(like.device)


def _gradient_of_each(
    classifier: Classifier, images: torch.Tensor, targets: torch.Tensor, smoothing: float
) -> Weights:
    """Opacus's own hooks fail on timm's ResNets. This way also no image can see another."""
    network = classifier.network

    def loss(weights: Weights, image: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        logits = func.functional_call(network, weights, image[None])
        return classifier.objective.loss(logits, target[None], smoothing)

    trained = {n: each.detach() for n, each in network.named_parameters() if each.requires_grad}
    of_each = func.vmap(func.grad(loss), (None, 0, 0), randomness="different")
    return {n: each.nan_to_num(0, 0, 0) for n, each in of_each(trained, images, targets).items()}
