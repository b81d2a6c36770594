"""Pictures from a diffusers text-to-image pipeline."""

import inspect
from collections.abc import Sequence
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
from fedfill.synthesis.generators.drawing import Drawing, Order, origin_of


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
        dtype = torch.float32 if device.type == "cpu" else torch.float16
        with loading("generator.model", settings.named) as location:
            self.pipeline = DiffusionPipeline.from_pretrained(
                location, dtype=dtype, use_safetensors=True, revision=commit
            ).to(device)
        parameters = inspect.signature(self.pipeline.__call__).parameters
        self._sizes = [name for name in self.size_parameters if name in parameters]
        if "prompt" not in parameters or not self._sizes:
            raise InputError(f"generator.model: {settings.named} makes no {self.makes} from text.")
        self.pipeline.set_progress_bar_config(disable=True)
        self.batch_size = self._fitting_batch = settings.batch_on(device.type)
        self.origin = origin_of(settings, self.kind, commit)
        self._tune(device, speed or SpeedSettings())

    def _tune(self, device: torch.device, speed: SpeedSettings) -> None:
        parts = self.pipeline.components
        if device.type == "cuda" and self.kind == "image":
            for name in parts.keys() & {"unet", "vae"}:
                parts[name].to(memory_format=torch.channels_last)
            if hasattr(parts.get("vae"), "enable_slicing"):
                parts["vae"].enable_slicing()  # decoding a whole batch would set the limit
        for name in parts.keys() & {"unet", "transformer"} if speed.compile else ():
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
            try:
                drawings += self._draw_batch(batch)
            except RuntimeError as error:
                if "out of memory" not in str(error):  # MPS has no exception class for it
                    raise
                if len(batch) == 1:
                    raise InputError(
                        "Even one image does not fit in the GPU's memory. Lower generator.size,"
                        " or choose a smaller generator.model."
                    ) from None
                self._fitting_batch = len(batch) // 2
        return drawings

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


def _drawing(values: NDArray[np.float32], flagged: bool) -> Drawing:
    if not np.isfinite(values).all():
        return Drawing(fault="not a number")
    if flagged:
        return Drawing(fault="stopped by the safety checker")
    return Drawing.of(Image.fromarray((values * 255).round().astype(np.uint8)))
