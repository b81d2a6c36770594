"""Winograd's convolution (Lavin and Gray, 2016), for the wide layers of a ResNet on a CPU.

PyTorch's own already runs at a core's peak, so only fewer multiplications are quicker. This needs a
third of them. It is all matrix products in float32, so autograd gives the gradients.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedfill.base.hardware import has_onednn
from fedfill.training.classifier import Classifier

FEWEST_CHANNELS = 128  # with fewer, the transforms cost more than they save
LONGEST_SIDE = 32  # likewise, as they are dense
FEWEST_POSITIONS = 256  # in a batch, to pay for transforming the weights
LONGEST_TILE = 6
POINTS = (0, 1, -1, 2, -0.5, 0.5, -2)  # those that round least come first


@contextmanager
def winograd(classifier: Classifier) -> Iterator[None]:
    """For a copy that is trained or scored meanwhile, but not both."""
    plain = classifier.blueprint.channels_last and not classifier.backbone  # timm's, and whole
    modules = classifier.network.modules() if plain and not classifier.speed.compile else ()
    layers = [each for each in modules if isinstance(each, nn.Conv2d) and _suits(each)]
    for layer in layers:
        vars(layer)["forward"] = partial(_convolve, layer, cache(partial(_kernels, layer)))
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _suits(layer: nn.Conv2d) -> bool:
    form = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.padding_mode)
    return (
        (type(layer), layer.groups) == (nn.Conv2d, 1)
        and has_onednn(layer.weight.device)
        and form == ((3, 3), (1, 1), (1, 1), (1, 1), "zeros")
        and min(layer.in_channels, layer.out_channels) >= FEWEST_CHANNELS
    )


def _convolve(layer: nn.Conv2d, fixed_kernels: Callable[[int], Tensor], images: Tensor) -> Tensor:
    count, channels, side, width = images.shape
    pays = side == width <= LONGEST_SIDE and count * side * side >= FEWEST_POSITIONS
    if not pays or torch.is_autocast_enabled("cpu"):
        return nn.Conv2d.forward(layer, images)
    into, _, back = _transforms(side)
    kernels = _kernels(layer, side) if torch.is_grad_enabled() else fixed_kernels(side)
    points = math.isqrt(len(kernels))
    tiles = len(into) // points
    spectra = _along_both_sides(into, images.permute(2, 3, 0, 1))
    by_point = spectra.view(points, tiles, points, -1).transpose(1, 2)
    products = _Products.apply(by_point.reshape(len(kernels), -1, channels), kernels)
    by_place = products.view(points, points, tiles, -1).transpose(1, 2)
    output = _along_both_sides(back, by_place).view(side, side, count, -1).permute(2, 3, 0, 1)
    output = output.contiguous(memory_format=torch.channels_last)
    return output if layer.bias is None else output + layer.bias[:, None, None]


class _Products(torch.autograd.Function):
    """At each point, the tiles times the kernels. `bmm` takes twice as long on AMD's CPUs."""

    @staticmethod
    def forward(context: Any, tiles: Tensor, kernels: Tensor) -> Tensor:
        context.save_for_backward(tiles, kernels)
        return _by_onednn(tiles, kernels)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, Tensor]:
        tiles, kernels = context.saved_tensors
        return _by_onednn(slopes, kernels.mT), _by_onednn(slopes.mT, tiles.mT)


def _by_onednn(inputs: Tensor, weights: Tensor) -> Tensor:
    linear, pairs = torch.ops.mkldnn._linear_pointwise.default, zip(inputs, weights, strict=True)
    return torch.stack([linear(one, weight, None, "none", [], "") for one, weight in pairs])


def _kernels(layer: nn.Conv2d, side: int) -> Tensor:
    """By point of a tile, a matrix from channels to channels."""
    taps, transform = layer.weight.permute(2, 3, 0, 1).reshape(9, -1), _transforms(side)[1]
    return (transform @ taps).view(len(transform), layer.out_channels, -1)


def _along_both_sides(matrix: Tensor, values: Tensor) -> Tensor:
    """The values begin with their rows and columns, and so does the result."""
    after, before = matrix.shape
    by_row = (matrix @ values.reshape(before, -1)).view(after, before, -1)
    return torch.bmm(matrix.expand(after, -1, -1), by_row)


@cache
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """From a padded row into its tiles' points, from a kernel likewise, and back to a row."""
    tiles = 1 if side <= 4 else max(2, math.ceil(side / LONGEST_TILE))
    length = math.ceil(side / tiles)
    points = length + 2

    def at_the_points(terms: int) -> np.ndarray:
        finite = np.vander(POINTS[: points - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])  # the last point is infinity

    into = np.zeros((points, tiles, tiles * length + 2))
    back = np.zeros((tiles * length, points, tiles))
    for tile, start in enumerate(range(0, tiles * length, length)):
        into[:, tile, start : start + points] = np.linalg.inv(at_the_points(points)).T
        back[start : start + length, :, tile] = at_the_points(length).T
    return (
        torch.tensor(into.reshape(points * tiles, -1)[:, 1 : side + 1]).float(),
        torch.tensor(np.kron(at_the_points(3), at_the_points(3))).float(),
        torch.tensor(back.reshape(tiles * length, -1)[:side]).float(),
    )
