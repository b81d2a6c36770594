"""Pictures from a diffusers text-to-image pipeline."""

import gc
import inspect
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from diffusers import DiffusionPipeline
from numpy.typing import NDArray
from PIL import Image

from fedfill.base.errors import InputError
from fedfill.base.model_files import loading
from fedfill.settings.generation import GeneratorSettings
from fedfill.settings.speed import SpeedSettings
from fedfill.synthesis.generators.drawing import NOT_A_NUMBER, Drawing, Order, origin_of

OVERFLOWED = "%s gives NaN in %s, so it now draws in %s."
STILL_NAN = (
    "%s gives NaN in %s too, whose range is the widest. Lower generator.guidance, or choose another"
    " generator.model."
)

logger = logging.getLogger(__name__)


class Diffusion:
    concurrency = 1
    kind = "image"
    makes = "pictures"
    size_parameters = ("height", "width")

    def __init__(
        self,
        settings: GeneratorSettings,
        device: torch.device,
        commit: str | None = None,
        speed: SpeedSettings | None = None,
    ) -> None:
        self._model, self._commit, self._device = settings.named, commit, device
        self._speed, self._precisions = speed or SpeedSettings(), precisions_on(device)
        self._load()
        self.batch_size = self._fitting_batch = settings.batch_on(device.type)
        self.origin = origin_of(settings, self.kind, commit)

    def _load(self) -> None:
        with loading("generator.model", self._model) as location:
            self.pipeline = DiffusionPipeline.from_pretrained(
                location, dtype=self._precisions[0], use_safetensors=True, revision=self._commit
            )
        parameters = inspect.signature(self.pipeline.__call__).parameters
        self._sizes = [name for name in self.size_parameters if name in parameters]
        if "prompt" not in parameters or not self._sizes:
            raise InputError(f"generator.model: {self._model} makes no {self.makes} from text.")
        self.pipeline.set_progress_bar_config(disable=True)
        try:
            self.pipeline.to(self._device)
        except RuntimeError as error:
            if not _is_out_of_memory(error):
                raise
            raise InputError(
                f"generator.model: {self._model} does not fit in the GPU's memory in"
                f" {self._precisions[0]}. Choose a smaller one."
            ) from None
        parts = self.pipeline.components
        if self._device.type == "cuda" and self.kind == "image":
            arrange_for_cuda(parts)
        for name in parts.keys() & {"unet", "transformer"} if self._speed.compile else ():
            parts[name].compile()

    def fits(self, prompt: str) -> bool:
        tokenizer = self.pipeline.tokenizer
        return len(tokenizer(prompt, verbose=False).input_ids) <= tokenizer.model_max_length

    def draw(self, orders: Sequence[Order]) -> list[Drawing]:
        """One call of a pipeline has one guidance scale."""
        by_scale = {
            scale: iter(self._draw_alike([order for order in orders if order.guidance == scale]))
            for scale in {order.guidance for order in orders}
        }
        return [next(by_scale[order.guidance]) for order in orders]

    def _draw_alike(self, orders: Sequence[Order]) -> list[Drawing]:
        drawings: list[Drawing] = []
        while batch := orders[len(drawings) : len(drawings) + self._fitting_batch]:
            drawn = self._draw_or_halve(batch)
            overflowed = any(each.fault == NOT_A_NUMBER for each in drawn)
            if overflowed and self._precisions[1:]:
                self._widen()
                continue
            if overflowed:
                logger.warning(STILL_NAN, self._model, self._precisions[0])
            drawings += drawn
        return drawings

    def _draw_or_halve(self, batch: Sequence[Order]) -> list[Drawing]:
        vae = self.pipeline.components.get("vae")
        before = vae and vae.dtype
        try:
            return self._draw_batch(batch)
        except RuntimeError as error:
            if not _is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise InputError(
                    "Even one image does not fit in the GPU's memory. Lower generator.size,"
                    " or choose a smaller generator.model."
                ) from None
            self._fitting_batch = len(batch) // 2
            return []
        finally:
            # SDXL decodes in float32, and casts back only if that went well.
            if vae and vae.dtype != before:
                vae.to(before)

    def _widen(self) -> None:
        """From its files, as the narrow weights are rounded and may be infinite."""
        narrow = self._precisions.pop(0)
        logger.warning(OVERFLOWED, self._model, narrow, self._precisions[0])
        del self.pipeline  # two may not fit
        gc.collect()
        self._load()

    def _draw_batch(self, orders: Sequence[Order]) -> list[Drawing]:
        output = self._call(orders, self.origin.size)
        flags = getattr(output, "nsfw_content_detected", None) or [False] * len(orders)
        return [_drawing(values, flag) for values, flag in zip(output.images, flags, strict=True)]

    def _call(self, orders: Sequence[Order], size: float | None) -> Any:
        scale = orders[0].guidance
        return self.pipeline(
            prompt=[order.prompt for order in orders],
            # One generator per image, on the CPU: the same noise in any batch, on any device.
            generator=[torch.Generator().manual_seed(order.seed) for order in orders],
            num_inference_steps=self.origin.steps,
            guidance_scale=self.origin.guidance if scale is None else scale,
            output_type="np",
            **dict.fromkeys(self._sizes, size),
        )


def precisions_on(device: torch.device) -> list[torch.dtype]:
    """Models that were trained in bfloat16 may overflow in float16, and then take the next."""
    if device.type == "cpu":
        return [torch.float32]
    is_native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return [torch.float16, torch.bfloat16 if is_native else torch.float32]


def arrange_for_cuda(parts: Mapping[str, Any]) -> None:
    for part in filter(None, map(parts.get, ("unet", "vae"))):
        if all(weight.dim() <= 4 for weight in part.parameters()):  # Qwen-Image's VAE is 3-D
            part.to(memory_format=torch.channels_last)
    with suppress(KeyError, AttributeError, NotImplementedError):
        parts["vae"].enable_slicing()  # decoding a whole batch would set the limit


def _is_out_of_memory(error: RuntimeError) -> bool:
    return "out of memory" in str(error)  # MPS has no exception class for it


def _drawing(values: NDArray[np.float32], flagged: bool) -> Drawing:
    if not np.isfinite(values).all():
        return Drawing(fault=NOT_A_NUMBER)
    if flagged:
        return Drawing(fault="stopped by the safety checker")
    return Drawing.of(Image.fromarray((values * 255).round().astype(np.uint8)))
