"""A backbone's linear layers, which are nine tenths of embedding, in the form that is quickest."""

import threading
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.weak import WeakTensorKeyDictionary

from fedfill.base.hardware import has_bfloat16, has_onednn

USUAL_ROWS = 1024  # of an input, for which oneDNN chooses its layout

# Copies of a model share their frozen tensors, and so share these.
_prepared = WeakTensorKeyDictionary()
_preparing = threading.Lock()


def quicken(network: nn.Module, head: nn.Module, precision: torch.dtype) -> None:
    """In place, for a copy that will never learn."""
    for layer in network.modules():
        if type(layer) is nn.Linear and layer is not head:
            layer.forward = _forward(layer, precision)  # type: ignore[method-assign, assignment]


def _forward(layer: nn.Linear, precision: torch.dtype) -> Callable[[Tensor], Tensor]:
    """A device without bfloat16 rounds at the same places, so the features are of one kind."""
    device = layer.weight.device
    working = precision if has_bfloat16(device) else torch.float32

    def rounded(values: Tensor) -> Tensor:
        return values.detach().to(precision).to(working)

    with _preparing:
        forms = _prepared.setdefault(layer.weight, {})
        if (weight := forms.get(precision)) is None:
            weight = rounded(layer.weight)
            if has_onednn(device):
                weight = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS)
            forms[precision] = weight
    bias = None if layer.bias is None else rounded(layer.bias)

    def forward(inputs: Tensor) -> Tensor:
        if weight.is_mkldnn:  # as torch.compile would call it. PyTorch's own way is MKL's
            outputs = torch.ops.mkldnn._linear_pointwise(
                rounded(inputs), weight, bias, "none", [], ""
            )
        else:
            outputs = functional.linear(rounded(inputs), weight, bias)
        return outputs.to(precision).float()

    return forward
