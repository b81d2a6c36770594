"""DP-SGD (Abadi et al., 2016) through Opacus. Nothing in it derives from the run's seed."""

import secrets
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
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

TWISTER_WORDS = slice(3, 3 + 624)  # of 64 bits, in the state of PyTorch's CPU generator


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
    settings: Settings,
    steps: Steps,
    guidance: Guidance,
) -> Weights:
    """As `train_locally`, but without the class prior, by which one image changes every loss."""
    from opacus.optimizers import DPOptimizer

    training, random = settings.training, np.random.default_rng(secrets.randbits(128))
    # vmap cannot tell whether a tensor has its channels last, which GroupNorm asks.
    network = classifier.network.to(memory_format=torch.contiguous_format)
    set_training_mode(network, training.batch_size, freeze_norm=True)
    descent = Descent(network, training, guidance.round, guidance.correction)
    noiser = DPOptimizer(
        descent.optimiser,
        noise_multiplier=steps.noise,
        max_grad_norm=settings.privacy.clip_norm,
        expected_batch_size=None,
        loss_reduction="sum",
        generator=secret_generator(classifier.device),
        secure_mode=True,
    )
    augment = classifier.blueprint.medium.augmenter(training.augmentation, random)
    extras = guidance.synthetic and guidance.synthetic.batches(classifier, training.batch_size)

    def set_gradients(rows: NDArray[np.int64]) -> None:
        images = classifier.blueprint.normalise(augment(classifier.images(pixels, rows)))
        targets = torch.from_numpy(labels[rows]).to(classifier.device)
        _set_gradient_of_each(classifier, images.contiguous(), targets, training.label_smoothing)

    def public_loss(rows: NDArray[np.int64]) -> torch.Tensor | None:
        """The real images' part is set as noised gradients. Only the synthetic ones have a loss."""
        chunks = np.split(rows, range(training.batch_size, len(rows), training.batch_size))
        for place, chunk in enumerate(chunks, 1):  # they only bound the memory
            noiser.zero_grad(set_to_none=True)
            if len(chunk):
                set_gradients(chunk)
            else:  # an empty batch still takes a step, of noise alone
                for parameter in noiser.params:
                    parameter.grad_sample = torch.zeros_like(parameter)[None]
            noiser.signal_skip_step(place < len(chunks))
            noiser.pre_step()
        for parameter in noiser.params:
            # In the parameter's own layout, which the fused optimiser takes for granted.
            mean = parameter.grad / (steps.sample_rate * len(labels))
            parameter.grad = torch.empty_like(parameter).copy_(mean)
        if not extras:
            return None
        images, targets = next(extras)
        return guidance.weight * synthetic_loss(classifier, classifier.apply(images), targets)

    chosen = (random.random(len(labels)) < steps.sample_rate for _ in range(steps.count))
    fit(descent, map(np.flatnonzero, chosen), public_loss)
    return descent.mean_gradient()


def secret_generator(device: torch.device) -> torch.Generator:
    """On the CPU a seed sets only 32 bits, few enough to try them all, so the state is filled."""
    generator = torch.Generator(device).manual_seed(secrets.randbits(64))
    if device.type == "cpu":
        state = generator.get_state()
        words = state.view(torch.int64)[TWISTER_WORDS]
        words.copy_(torch.tensor([secrets.randbits(32) for _ in words]))
        generator.set_state(state)
    return generator


def _set_gradient_of_each(
    classifier: Classifier, images: torch.Tensor, targets: torch.Tensor, smoothing: float
) -> None:
    """Opacus's own hooks fail on timm's ResNets. This way also no image can see another."""
    network = classifier.network

    def loss(weights: Weights, image: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        logits = func.functional_call(network, weights, image[None])
        return classifier.objective.loss(logits, target[None], smoothing)

    trained = {name: each for name, each in network.named_parameters() if each.requires_grad}
    of_each = func.vmap(func.grad(loss), (None, 0, 0), randomness="different")
    gradients = of_each({name: each.detach() for name, each in trained.items()}, images, targets)
    for name, parameter in trained.items():
        parameter.grad_sample = gradients[name].nan_to_num(0, 0, 0)  # type: ignore[attr-defined]
