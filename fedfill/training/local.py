"""A client's training."""

from dataclasses import dataclass, field

import numpy as np
import torch

from fedfill.base.seeds import derive_seed
from fedfill.data.labels import Labels
from fedfill.data.pixel_view import AnyPixels
from fedfill.settings.learning import TrainingSettings, TuningSettings
from fedfill.training import by_hand
from fedfill.training.acceleration import loss_scaler
from fedfill.training.batches import (
    Batch,
    fetched,
    seeded_dropout,
    set_training_mode,
    shuffled_batches,
)
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.descent import Descent
from fedfill.training.loop import LossMeter, fit
from fedfill.training.synthetic import BalancedSampler, synthetic_loss
from fedfill.training.winograd import winograd


@dataclass(frozen=True)
class Guidance:
    """What a round adds to plain training."""

    round: int = 1
    correction: Weights = field(default_factory=dict)  # of every gradient
    synthetic: BalancedSampler | None = None  # adds as many to each batch as it has real ones
    weight: float = 0  # of their loss


def train_locally(
    classifier: Classifier,
    pixels: AnyPixels,
    labels: Labels,
    training: TrainingSettings,
    tuning: TuningSettings,
    seed: int,
    guidance: Guidance | None = None,
    meter: LossMeter | None = None,
) -> Weights:
    """Train `classifier` in place. Returns the mean gradient, where SCAFFOLD needs it."""
    guidance, network = guidance or Guidance(), classifier.network
    scaler = loss_scaler(classifier.speed, classifier.device)
    descent = Descent(
        network.named_parameters(), training, guidance.round, guidance.correction, scaler
    )
    if classifier.speed.compile:
        network.compile(dynamic=True)
    offsets = logit_offsets(classifier, labels, tuning).to(classifier.device)
    random = np.random.default_rng(seed)
    changes = np.random.default_rng(derive_seed(seed, "augment"))
    augment = classifier.blueprint.medium.augmenter(training.augmentation, changes)
    frozen = norm_is_frozen(training, guidance.round)
    smallest = min(len(labels), training.batch_size)  # no batch is of one image unless all are
    tensors = network.state_dict() if by_hand.suits(classifier) else {}
    extras = guidance.synthetic and guidance.synthetic.batches(classifier, training.batch_size)

    def real_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        adjusted = logits + offsets if tuning.enabled else logits
        mean = classifier.objective.loss(adjusted, targets, training.label_smoothing)
        if meter:
            meter.add(mean, len(targets))
        return mean

    def loss(batch: Batch) -> torch.Tensor | None:
        images, targets = augment(batch[0]), batch[1]
        if extras:
            drawn, drawn_targets = next(extras)
            images = torch.cat([images, drawn])

        def of(logits: torch.Tensor) -> torch.Tensor:
            if not extras:
                return real_loss(logits, targets)
            real, synthetic = logits[: len(targets)], logits[len(targets) :]
            rest = guidance.weight * synthetic_loss(classifier, synthetic, drawn_targets)
            return real_loss(real, targets) + rest

        if not tensors:
            return descent.scaled(of(classifier.apply(images, mixed=True)))
        images = classifier.blueprint.normalise(images)
        descent.take(by_hand.gradients(tensors, images, of, smallest > 1 and not frozen))
        return None

    set_training_mode(network, smallest, frozen)
    with seeded_dropout(classifier, seed), winograd(classifier):
        for _ in range(training.epochs):
            batches = shuffled_batches(len(labels), training.batch_size, random)
            fit(descent, fetched(classifier, pixels, labels, batches), loss)
    return descent.mean_gradient()


def norm_is_frozen(training: TrainingSettings, number: int) -> bool:
    return training.freeze_norm_after is not None and number > training.freeze_norm_after


def logit_offsets(classifier: Classifier, labels: Labels, tuning: TuningSettings) -> torch.Tensor:
    """The client's log class prior (Menon et al., 2021).

    With it added to the logits, the loss hardly pushes down classes that the client lacks.
    """
    classes = len(classifier.blueprint.classes)
    if not tuning.enabled:
        return torch.zeros(classes)
    prior = classifier.objective.log_prior(labels, classes, tuning.prior_smoothing)
    return tuning.logit_adjustment * prior
