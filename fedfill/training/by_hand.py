"""The small CNN's gradients, from the kernels that autograd would call, and without its records.

Those records are a third of so small a step, and hold Python's lock.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fedfill.modalities.image.network import SMALL_CNN_WIDTHS, SmallCnn
from fedfill.training import acceleration
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.networks import norm_groups

STRIDE, ONE, NONE = (2, 2), (1, 1), (0, 0)
MOMENTUM, EPSILON = 0.1, 1e-5  # the layers' defaults
ALL = (True, True, True)
LEARNED = ("conv{}.weight", "conv{}.bias", "norm{}.weight", "norm{}.bias")
RUNNING = ("norm{}.running_mean", "norm{}.running_var")
LAYERS = [
    [[f"features.{part.format(index)}" for part in parts] for parts in (LEARNED, RUNNING)]
    for index in range(len(SMALL_CNN_WIDTHS) - 1)
]
COUNTERS = [f"features.norm{index}.num_batches_tracked" for index in range(len(LAYERS))]

# A layer's output, and the way from its slope to those of its input, its scale and its shift.
Normed = tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]]

_aten = torch.ops.aten


def suits(classifier: Classifier) -> bool:
    speed = classifier.speed
    return (
        isinstance(classifier.network, SmallCnn)
        and classifier.backbone is None
        and not (speed.compile or acceleration.reduced_precision(speed, classifier.device))
    )


def gradients(
    tensors: Weights, images: Tensor, loss: Callable[[Tensor], Tensor], batch_statistics: bool
) -> Weights:
    """Of the loss on the logits. No tensor may require one, and running statistics are updated."""
    features, back = convolve(tensors, images, batch_statistics)
    slope, of_head = through_the_head(tensors, features.flatten(1), loss)
    count_step(tensors, batch_statistics)
    return of_head | back(torch.empty_like(features).copy_(slope.view_as(features)))


def convolve(
    tensors: Weights, images: Tensor, batch_statistics: bool
) -> tuple[Tensor, Callable[[Tensor], Weights]]:
    """What the head gets, and the way from its slope to the gradients of the layers before."""
    values, passed = images, []
    for names, of_running in LAYERS:
        kernel, bias, scale, shift = map(tensors.__getitem__, names)
        sums = torch.conv2d(values, kernel, bias, STRIDE, ONE)
        if running := [tensors[name] for name in of_running if name in tensors]:
            normed, unnorm = _batch_norm(sums, scale, shift, running, batch_statistics)
        else:
            normed, unnorm = _group_norm(sums, scale, shift)
        passed.append((names, kernel, values, unnorm, normed.relu_()))
        values = normed

    def back(slope: Tensor) -> Weights:
        found: Weights = {}
        for names, kernel, before, unnorm, after in reversed(passed):
            _aten.threshold_backward.grad_input(slope, after, 0, grad_input=slope)
            slope, *of_norm = unnorm(slope)
            wanted = before is not images, True, True
            slope, *of_convolution = _aten.convolution_backward.default(
                slope, before, kernel, kernel.shape[:1], STRIDE, ONE, ONE, False, NONE, 1, wanted
            )
            found.update(zip(names, (*of_convolution, *of_norm), strict=True))
        return found

    return values, back


def through_the_head(
    tensors: Weights, features: Tensor, loss: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Weights]:
    """The features' slope, and the head's gradients. All may begin with a dimension of clients."""
    head = tensors["head.weight"]
    logits = (features @ head.mT).add_(tensors["head.bias"].unsqueeze(-2)).requires_grad_()
    (slope,) = torch.autograd.grad(loss(logits), logits)
    return slope @ head, {"head.weight": slope.mT @ features, "head.bias": slope.sum(-2)}


def count_step(tensors: Weights, batch_statistics: bool) -> None:
    if batch_statistics and COUNTERS[0] in tensors:
        torch._foreach_add_([tensors[name] for name in COUNTERS], 1)


def _batch_norm(
    sums: Tensor, scale: Tensor, shift: Tensor, running: list[Tensor], learns: bool
) -> Normed:
    mean, variance = running
    normed, *moments = torch.native_batch_norm(
        sums, scale, shift, mean, variance, learns, MOMENTUM, EPSILON
    )
    return normed, lambda slope: _aten.native_batch_norm_backward.default(
        slope, sums, scale, mean, variance, *moments, learns, EPSILON, ALL
    )


def _group_norm(sums: Tensor, scale: Tensor, shift: Tensor) -> Normed:
    sums, (count, channels, height, width) = sums.contiguous(), sums.shape
    sizes = count, channels, height * width, norm_groups(channels)
    normed, *moments = torch.native_group_norm(sums, scale, shift, *sizes, EPSILON)
    return normed, lambda slope: _aten.native_group_norm_backward.default(
        slope.contiguous(), sums, *moments, scale, *sizes, ALL
    )
