"""The small CNN's gradients, from the kernels that autograd would call, and without its records.

Those records are a third of so small a step, and hold Python's lock.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from fedfill.modalities.image.network import SMALL_CNN_WIDTHS, SmallCnn
from fedfill.training import acceleration
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.networks import norm_groups

STRIDE, ONE, NONE = (2, 2), (1, 1), (0, 0)
MOMENTUM, EPSILON = 0.1, 1e-5  # the layers' defaults
ALL = (True, True, True)
LEARNED = ("conv{}.weight", "conv{}.bias", "norm{}.weight", "norm{}.bias")
RUNNING = ("norm{}.running_mean", "norm{}.running_var", "norm{}.num_batches_tracked")
LAYERS = [
    [[f"features.{part.format(index)}" for part in parts] for parts in (LEARNED, RUNNING)]
    for index in range(len(SMALL_CNN_WIDTHS) - 1)
]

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
    values, passed = images, []
    for names, of_running in LAYERS:
        kernel, bias, scale, shift = map(tensors.__getitem__, names)
        sums = torch.conv2d(values, kernel, bias, STRIDE, ONE)
        if running := [tensors[name] for name in of_running if name in tensors]:
            normed, back = _batch_norm(sums, scale, shift, running, batch_statistics)
        else:
            normed, back = _group_norm(sums, scale, shift)
        # A batch's own statistics take any bias off again.
        passed.append((names, values, back, normed.relu_(), not (running and batch_statistics)))
        values = normed
    features, head = values.flatten(1), tensors["head.weight"]
    logits = functional.linear(features, head, tensors["head.bias"]).requires_grad_()

    (slope,) = torch.autograd.grad(loss(logits), logits)
    found = {"head.weight": slope.T @ features, "head.bias": slope.sum(0)}
    slope = torch.empty_like(values).copy_((slope @ head).view_as(values))
    for names, before, back, after, has_bias in reversed(passed):
        _aten.threshold_backward.grad_input(slope, after, 0, grad_input=slope)
        slope, of_scale, of_shift = back(slope)
        kernel, wanted = tensors[names[0]], (before is not images, True, has_bias)
        slope, of_kernel, of_bias = _aten.convolution_backward.default(
            slope, before, kernel, of_shift.shape, STRIDE, ONE, ONE, False, NONE, 1, wanted
        )
        of_bias = of_bias if has_bias else torch.zeros_like(of_shift)
        found.update(zip(names, (of_kernel, of_bias, of_scale, of_shift), strict=True))
    return found


def _batch_norm(
    sums: Tensor, scale: Tensor, shift: Tensor, running: list[Tensor], learns: bool
) -> Normed:
    mean, variance, steps = running
    steps += learns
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
