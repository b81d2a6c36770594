"""A client's SGD step, with the terms that FedProx, FedDyn, SCAFFOLD and FedNAR add to it."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

import torch
from torch import nn
from torch.optim.sgd import sgd

from fedfill.settings.learning import TrainingSettings
from fedfill.training.classifier import Weights


class Descent:
    def __init__(
        self,
        parameters: Iterable[tuple[str, torch.Tensor]],
        settings: TrainingSettings,
        number: int,
        correction: Weights,
        scaler: torch.GradScaler | None = None,
    ) -> None:
        """For round `number`. The correction is added to every gradient."""
        self._settings, self._parameters = settings, dict(parameters)
        self._rate, self._decay = learning_rate(settings, number), weight_decay(settings, number)
        self._velocities = {
            name: torch.zeros_like(parameter)
            for name, parameter in self._parameters.items()
            if settings.momentum and parameter.requires_grad
        }
        self._pull = settings.proximal + settings.dynamic
        self._start = _copy(self._parameters) if self._pull else {}
        self._correction = {n: t.to(self._parameters[n].device) for n, t in correction.items()}
        self._sums = {
            n: torch.zeros_like(p) for n, p in self._parameters.items() if settings.control
        }
        self._steps, self._scaler = 0, scaler

    @cached_property
    def optimiser(self) -> torch.optim.SGD:
        """Only to show Opacus and the scaler the parameters.

        Its own steps hold Python's lock for so long that clients in threads wait for one another.
        """
        return torch.optim.SGD(self._parameters.values())

    def zero_grad(self) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None

    def take(self, gradients: Weights) -> None:
        """In place of a backward pass."""
        for name, gradient in gradients.items():
            self._parameters[name].grad = gradient

    def scaled(self, loss: torch.Tensor) -> torch.Tensor:
        return self._scaler.scale(loss) if self._scaler else loss

    def step(self) -> None:
        if not self._scaler:
            self._descend()
            return
        self._scaler.unscale_(self.optimiser)
        gradients = [each.grad for each in self._parameters.values() if each.grad is not None]
        if nn.utils.get_total_norm(gradients).isfinite():  # else the scale is lowered instead
            self._descend()
        self._scaler.update()

    def _descend(self) -> None:
        settings = self._settings
        gradients = {n: g for n, p in self._parameters.items() if (g := p.grad) is not None}
        with torch.no_grad():
            self._amend(gradients)
            sgd(
                [self._parameters[name] for name in gradients],
                list(gradients.values()),
                [self._velocities.get(name) for name in gradients],
                lr=self._rate,
                momentum=settings.momentum,
                weight_decay=0 if settings.clip_decay else self._decay,
                dampening=0,
                nesterov=False,
                maximize=False,
                fused=True,
            )
        self._steps += 1

    def mean_gradient(self) -> Weights:
        """Of the loss alone. Without momentum it equals SCAFFOLD's second form of the control."""
        return {
            name: (total / max(1, self._steps)).cpu().contiguous()
            for name, total in self._sums.items()
        }

    def _amend(self, gradients: Weights) -> None:
        settings = self._settings
        if settings.clip_decay:
            for name, gradient in gradients.items():
                gradient.add_(self._parameters[name], alpha=self._decay)
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(self._parameters.values(), settings.clip_norm)
        for name, gradient in gradients.items():
            if self._sums:
                self._sums[name] += gradient
            if self._pull:
                gradient.add_(self._parameters[name] - self._start[name], alpha=self._pull)
            if self._correction:
                gradient.add_(self._correction[name])


def learning_rate(settings: TrainingSettings, number: int) -> float:
    if settings.decay_rounds is None:
        return settings.learning_rate
    left = (1 + math.cos(math.pi * min(1, (number - 1) / settings.decay_rounds))) / 2
    return settings.learning_rate * (settings.final_share + (1 - settings.final_share) * left)


def weight_decay(settings: TrainingSettings, number: int) -> float:
    return settings.weight_decay * settings.weight_decay_factor ** (number - 1)


def _copy(tensors: Mapping[str, torch.Tensor]) -> Weights:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}
