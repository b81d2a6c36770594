"""Tiny real work on the device, by the code that runs use. A GPU is held to the CPU's results."""

import os
import shutil
from collections.abc import Iterator
from functools import partial

import numpy as np
import psutil
import torch
from PIL import Image, ImageDraw

from fedfill.apps.doctor.findings import REINSTALL, Check, Finding, skipped
from fedfill.base.hardware import ALL_THREADS, all_like, choose_device
from fedfill.data.classes import ClassMap
from fedfill.data.labels import Labels
from fedfill.data.pixel_view import PixelView
from fedfill.modalities.image.decoding import decode
from fedfill.settings import Settings, resolve
from fedfill.settings.speed import SpeedSettings
from fedfill.synthesis.captioner import TransformersCaptioner
from fedfill.synthesis.generators.drawing import Drawing, Order
from fedfill.training.acceleration import reduced_precision
from fedfill.training.blueprints import blueprint_of
from fedfill.training.classifier import Classifier
from fedfill.training.local import train_locally

CPU = torch.device("cpu")
DIGITS, IMAGES, SIDE = "0147", 64, 32
TINY = ("training.epochs=8", "training.augmentation={chance: 0.25, jitter: 0.1, elastic: 0.03}")
LEAST_ACCURACY = 0.9
MOST_IN_SCORES = 0.01  # between a device's probabilities and the CPU's
MOST_IN_PIXELS = 25  # likewise between their drawings, as a mean, of 255
ON_A_GPU = (
    "Set device to cpu to work without it. Or update its driver, and install a PyTorch built for"
    " it."
)


def device_checks(name: str, speed: SpeedSettings, draws: bool) -> Iterator[Check]:
    """`name` is the setting `device`."""
    found = Check("Device", partial(_describe, name), ON_A_GPU).run()
    yield Check("Device", lambda: found)
    if found.verdict == "fails":
        yield skipped("Models", "Training, captioning and diffusion need the device.")
        return
    # Compiling takes minutes.
    tiny = resolve(["demo"], assignments=[*TINY, f"speed.precision={speed.precision}"])
    devices = all_like(choose_device(name))
    advice = REINSTALL if devices[0] == CPU else ON_A_GPU
    for device in devices:
        subject = f"Training, GPU {device.index}" if devices[1:] else "Training"
        yield Check(subject, partial(_train, tiny, device), f"It broke down. {advice}")
    yield Check("Captioning", partial(_caption, tiny, devices[0]), f"It broke down. {advice}")
    if draws:
        yield Check("Diffusion", partial(_draw, tiny, devices[0]), f"It broke down. {advice}")


def _describe(name: str) -> Finding:
    device, memory = choose_device(name), psutil.virtual_memory().total
    host = f"{ALL_THREADS} thread{'s' * (ALL_THREADS > 1)} and {memory / 2**30:.0f} GiB"
    host += f", with PyTorch {torch.__version__}."
    if device.type == "cuda":
        cards = map(torch.cuda.get_device_properties, all_like(device))
        named = ", ".join(f"{each.name} of {each.total_memory / 2**30:.0f} GiB" for each in cards)
        return Finding("works", f"{named}. The CPU has {host}")
    if device.type == "mps":
        return Finding("works", f"Apple's GPU. The CPU has {host}")
    if name == "auto" and shutil.which("nvidia-smi") and "CUDA_VISIBLE_DEVICES" not in os.environ:
        cure = "Install a PyTorch with CUDA"
        if built := torch.version.cuda:
            cure = f"See that `nvidia-smi` lists it, with CUDA {built} or later"
        return Finding(
            "note",
            f"The CPU: {host} NVIDIA's tools are here, but PyTorch finds no GPU. {cure}, or set"
            " device to cpu.",
        )
    return Finding("works", f"The CPU: {host}")


def _train(settings: Settings, device: torch.device) -> Finding:
    pixels, labels = _printed_digits()
    blueprint = blueprint_of(settings, ClassMap(names=tuple(DIGITS)))
    model = Classifier.initial(blueprint, settings, device)
    training = settings.training.model_copy(update={"batch_size": 8})
    train_locally(model, pixels, labels, training, settings.tuning, seed=0)
    scores, on_the_cpu = (
        each.logits(pixels).softmax(1) for each in (model, model.with_weights(model.weights(), CPU))
    )
    kind = str(reduced_precision(settings.speed, device) or torch.float32).removeprefix("torch.")
    if (right := (scores.argmax(1).numpy() == labels).mean()) < LEAST_ACCURACY:
        cure = "Set speed.precision to float32." if kind != "float32" else REINSTALL
        return Finding("fails", f"In {kind}, a CNN learnt only {right:.0%} of an easy task. {cure}")
    if not (apart := (scores - on_the_cpu).abs().max()) <= MOST_IN_SCORES:
        return Finding("fails", f"Its scores are up to {apart:.2f} from the CPU's. {ON_A_GPU}")
    return Finding("works", f"In {kind}, a small CNN learnt {right:.0%} of {IMAGES} digits.")


def _caption(settings: Settings, device: torch.device) -> Finding:
    seven = _printed("7", 0, 0)
    said = {
        each: TransformersCaptioner(settings.captioner, each, settings.speed).caption([seven])[0]
        for each in {device, CPU}
    }
    if "seven" not in said[device]:
        cure = ON_A_GPU if "seven" in said[CPU] else REINSTALL
        return Finding("fails", f'It called a 7 "{said[device]}". {cure}')
    return Finding("works", f'The pocket captioner called a 7 "{said[device]}".')


def _draw(settings: Settings, device: torch.device) -> Finding:
    from fedfill.synthesis.generators.diffusion import Diffusion  # a site has no diffusers

    order = Order(label="seven", prompt="a handwritten digit seven", seed=0, serial=0)
    drawn = {each: Diffusion(settings.generator, each).draw([order])[0] for each in {device, CPU}}
    if fault := drawn[CPU].fault or drawn[device].fault:
        cure = REINSTALL if drawn[CPU].fault else ON_A_GPU
        return Finding("fails", f"Its picture came out as: {fault}. {cure}")
    if _distance(drawn[device], drawn[CPU]) > MOST_IN_PIXELS:
        return Finding("fails", f"From the same noise, it draws unlike the CPU. {ON_A_GPU}")
    return Finding("works", f"The pocket model drew a digit in {settings.generator.steps} steps.")


def _distance(*pair: Drawing) -> float:
    one, other = (np.asarray(decode(each.content), float) for each in pair)
    return float(abs(one - other).mean())


def _printed_digits() -> tuple[PixelView, Labels]:
    labels = np.arange(IMAGES) % len(DIGITS)
    shifts = np.random.default_rng(0).integers(-2, 3, (IMAGES, 2)).tolist()
    pixels = [np.array(_printed(DIGITS[n], *by)) for n, by in zip(labels, shifts, strict=True)]
    return PixelView(np.stack(pixels), np.arange(IMAGES)), labels


def _printed(digit: str, right: int, down: int) -> Image.Image:
    image, middle = Image.new("RGB", (SIDE, SIDE), "white"), (SIDE / 2 + right, SIDE / 2 + down)
    ImageDraw.Draw(image).text(middle, digit, "black", anchor="mm", font_size=SIDE * 0.9)
    return image
