"""Images per second as fedfill draws them, against a default pipeline call for each.

The pipeline has Stable Diffusion 1.5's architecture and random weights, so nothing is downloaded.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from statistics import median

import torch
from diffusers import (
    AutoencoderKL,
    DiffusionPipeline,
    PNDMScheduler,
    StableDiffusionPipeline,
    UNet2DConditionModel,
)
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from fedfill.base.hardware import choose_device
from fedfill.base.model_files import locate
from fedfill.settings.generation import GeneratorSettings
from fedfill.settings.speed import SpeedSettings
from fedfill.synthesis.generators.diffusion import Diffusion
from fedfill.synthesis.generators.drawing import Order
from fedfill_cli.terminal import set_up

PROMPT = "a photo of a digit"
REPEATS = 3


def save_random_pipeline(folder: str) -> None:
    sizes = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
    StableDiffusionPipeline(
        vae=AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
            sample_size=512,
        ),
        text_encoder=CLIPTextModel(CLIPTextConfig(**sizes)),
        tokenizer=CLIPTokenizer.from_pretrained(locate("pocket:clip"), model_max_length=77),
        unet=UNet2DConditionModel(sample_size=64, cross_attention_dim=768),
        scheduler=PNDMScheduler(skip_prk_steps=True, steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).to(dtype=torch.float16).save_pretrained(folder)


def rate(draw: Callable[[], object], count: int) -> float:
    started = time.perf_counter()
    draw()  # both return pictures in main memory, so the GPU has finished
    return count / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("images", 64), ("steps", 30), ("size", 512)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--compile", action="store_true")
    options, device = parser.parse_args(), choose_device("auto")
    set_up()
    with tempfile.TemporaryDirectory() as folder:
        save_random_pipeline(folder)
        plain = DiffusionPipeline.from_pretrained(folder, dtype=torch.float32).to(device)
        settings = GeneratorSettings(model=folder, steps=options.steps, size=options.size)
        ours = Diffusion(settings, device, speed=SpeedSettings(compile=options.compile))
        orders = [Order(label="", prompt=PROMPT, seed=n, serial=n) for n in range(options.images)]
        few, numbers = orders[:8], (options.size, options.size, options.steps)
        pairs = [
            (
                rate(lambda: ours.draw(orders), len(orders)),
                rate(lambda: [plain(PROMPT, *numbers) for _ in few], len(few)),
            )
            for _ in range(1 + REPEATS)
        ][1:]  # the first warms up
    ratios = [own / other for own, other in pairs]
    own, other = map(median, zip(*pairs, strict=True))
    print(f"On {device}: {own:.2f} against {other:.2f} images a second.")
    print(f"That is {median(ratios):.1f} times as many ({min(ratios):.1f} to {max(ratios):.1f}).")


if __name__ == "__main__":
    main()
