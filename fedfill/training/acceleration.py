"""What makes training quick on a GPU: mixed precision, and data that stays on the device."""

import threading
import weakref
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedfill.data.pixel_view import AnyPixels, Pixels, PixelView
from fedfill.settings.speed import SpeedSettings

MEMORY_SHARE = 0.25  # of a GPU's free memory, that a data set may take
UPLOAD_ROWS = 1024

_resident: dict[tuple[int, torch.device], torch.Tensor | None] = {}
_uploading = threading.Lock()


def reduced_precision(settings: SpeedSettings, device: torch.device) -> torch.dtype | None:
    if settings.precision == "auto" and device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    return torch.bfloat16 if settings.precision == "bfloat16" else None


def autocast(settings: SpeedSettings, device: torch.device) -> AbstractContextManager[Any]:
    dtype = reduced_precision(settings, device)
    return torch.autocast(device.type, dtype) if dtype else nullcontext()


def loss_scaler(settings: SpeedSettings, device: torch.device) -> torch.GradScaler | None:
    """Only float16 has too few exponents for small gradients."""
    needed = reduced_precision(settings, device) == torch.float16
    return torch.GradScaler(device.type, init_scale=2.0**10) if needed else None


def fetch(pixels: AnyPixels, rows: slice | NDArray[np.int64], device: torch.device) -> torch.Tensor:
    """Those rows on the device, where the whole data set is kept if there is room for it."""
    if device.type != "cpu" and isinstance(pixels, PixelView) and pixels.extra is None:
        whole = _on_device(pixels.whole, device)
        if whole is not None:
            return whole[torch.from_numpy(pixels.rows[rows]).to(device)]
    return torch.from_numpy(pixels[rows]).to(device)


def _on_device(whole: Pixels, device: torch.device) -> torch.Tensor | None:
    with _uploading:
        if (key := (id(whole), device)) not in _resident:
            free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
            _resident[key] = upload(whole, device) if whole.nbytes <= MEMORY_SHARE * free else None
            weakref.finalize(whole, _resident.pop, key)
        return _resident[key]


def upload(whole: Pixels, device: torch.device) -> torch.Tensor:
    """A piece at a time, as the pixels may be on disk and larger than main memory."""
    copy = torch.empty(whole.shape, dtype=torch.uint8, device=device)
    for start in range(0, len(whole), UPLOAD_ROWS):
        copy[start : start + UPLOAD_ROWS] = torch.tensor(whole[start : start + UPLOAD_ROWS])
    return copy
