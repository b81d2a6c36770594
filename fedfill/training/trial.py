"""One real step of training, so that a network that cannot learn is refused before round 1."""

from dataclasses import replace

import numpy as np

from fedfill.base.errors import InputError
from fedfill.settings import Settings
from fedfill.training.classifier import Classifier
from fedfill.training.local import Guidance, train_locally
from fedfill.training.private_descent import Steps, train_privately

SAMPLES = 2  # the fewest with which BatchNorm learns


def take_a_step(classifier: Classifier, settings: Settings) -> None:
    """On a copy, and on noise, as a coordinator may have no data."""
    blueprint, random = classifier.blueprint, np.random.default_rng(0)
    pixels = random.integers(256, size=(SAMPLES, *blueprint.medium.shape), dtype=np.uint8)
    labels = np.arange(SAMPLES) % len(blueprint.classes)
    uncompiled = classifier.speed.model_copy(update={"compile": False})  # compiling takes minutes
    try:
        copy = replace(classifier.with_weights(classifier.weights()), speed=uncompiled)
        if settings.privacy.weights_epsilon:
            train_privately(copy, pixels, labels, (), settings, Steps(1, 1, 1), Guidance())
        else:
            once = settings.training.model_copy(update={"epochs": 1})
            train_locally(copy, pixels, labels, once, settings.tuning, seed=0)
    # A user's own network may raise anything.
    except Exception as error:
        setting = "model.code" if settings.model.code else "model.name"
        privately = " privately" if settings.privacy.weights_epsilon else ""
        raise InputError(
            f"{setting}: {blueprint.architecture} cannot be trained{privately} on"
            f" {classifier.device.type}. A trial step failed.",
            f"{type(error).__name__}: {error}",
        ) from error
