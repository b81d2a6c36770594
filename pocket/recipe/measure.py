"""Stage: measure the finished models against real handwriting, which they never trained on.

The models are loaded by fedfill's own back ends. Only the demo's training split is used, so that
nothing about the pocket models was chosen on the demo's test images.
"""

import json
import re
from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from transformers import CLIPModel, CLIPProcessor

from fedfill.data.dataset import Dataset
from fedfill.data.pixel_view import Pixels
from fedfill.modalities.image.decoding import decode
from fedfill.modalities.image.digits import COLOURS as DOMAIN_COLOURS
from fedfill.modalities.image.medium import Images
from fedfill.modalities.run_data import read_splits
from fedfill.settings import resolve
from fedfill.synthesis.captioner import TransformersCaptioner
from fedfill.synthesis.generators.diffusion import Diffusion
from fedfill.synthesis.generators.drawing import Order
from fedfill.training.blueprints import blueprint_of
from fedfill.training.classifier import Classifier
from fedfill.training.local import train_locally
from recipe.project import BUILD, ROOT
from recipe.styles import COLOURS, DARK, DIGITS, LIGHT, RGB

CPU = torch.device("cpu")
SEEDS = (0, 1, 2)
PER_DIGIT_AND_STYLE = 12
SETTINGS = resolve(
    ["demo"],
    assignments=[
        f"captioner.model={BUILD / 'captioner'}",
        f"generator.model={BUILD / 'diffusion'}",
        "training.epochs=15",
    ],
)


def nearest_colour(rgb: NDArray[np.float64]) -> str:
    return COLOURS[int(np.linalg.norm(np.array(list(RGB.values())) - rgb, axis=1).argmin())]


def paper_and_depth(picture: Pixels) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The paper's colour, taken from the sides, and each pixel's distance from it."""
    paper = np.median(picture[:, [0, -1]].reshape(-1, 3), axis=0)
    return paper, np.linalg.norm(picture - paper, axis=-1)


def colours_of(picture: Pixels) -> tuple[str, str]:
    paper, depth = paper_and_depth(picture)
    ink = np.median(picture[depth >= 0.9 * depth.max()], axis=0)
    return nearest_colour(ink), nearest_colour(paper)


def shape_spread(pictures: Pixels, groups: NDArray[np.int64]) -> float:
    """Root-mean-square difference in ink cover between two pictures of one digit and style."""
    depths = np.stack([paper_and_depth(picture)[1].ravel() for picture in pictures])
    cover = depths / depths.max(axis=1, keepdims=True)
    variances = [cover[groups == group].var(axis=0, ddof=1).mean() for group in np.unique(groups)]
    return float(np.sqrt(2 * np.mean(variances)))


def domain_styles() -> dict[str, tuple[str, str]]:
    def name(code: str) -> str:
        return nearest_colour(np.array(list(bytes.fromhex(code[1:])), dtype=float))

    return {domain: (name(ink), name(paper)) for domain, (ink, paper) in DOMAIN_COLOURS.items()}


def draw(generator: Diffusion, cases: Sequence[tuple[int, str, str, str]], seed: int) -> Pixels:
    orders = [
        Order(
            label=DIGITS[digit],
            prompt=f"digit {DIGITS[digit]}, a {stroke} {ink} digit, on a {paper} background",
            seed=seed * len(cases) + index,
            serial=index,
        )
        for index, (digit, stroke, ink, paper) in enumerate(cases)
    ]
    return np.stack([np.array(decode(drawing.content)) for drawing in generator.draw(orders)])


def measure_generator(real: Dataset, judge: Classifier) -> dict[str, list[float]]:
    generator = Diffusion(SETTINGS.generator, CPU)
    styles = list(domain_styles().values())
    # The judge knows the clients' styles only; the last is the coarse UCI scans.
    strokes = [("thin", "bold")] * (len(styles) - 1) + [("blurry", "blurry")]
    known = [
        (digit, strokes[style][copy % 2], *styles[style])
        for digit, style, copy in product(range(10), range(len(styles)), range(PER_DIGIT_AND_STYLE))
    ]
    pairs = [*product(DARK, LIGHT), *product(LIGHT, DARK)]
    every = [(d, ("thin", "bold", "blurry")[d % 3], *pair) for d in range(10) for pair in pairs]
    scores: dict[str, list[float]] = {"recognised": [], "colours_match": [], "shape_spread": []}
    for seed in SEEDS:
        pictures = draw(generator, known, seed)
        read = judge.logits(pictures).argmax(1).numpy()
        scores["recognised"].append(float((read == [case[0] for case in known]).mean()))
        same_prompt = np.unique(known, axis=0, return_inverse=True)[1]
        scores["shape_spread"].append(shape_spread(pictures, same_prompt))
        seen = map(colours_of, draw(generator, every, seed))
        matches = [colours == case[2:] for colours, case in zip(seen, every, strict=True)]
        scores["colours_match"].append(float(np.mean(matches)))
    same_kind = 10 * np.unique(real.domains, return_inverse=True)[1] + real.labels
    return scores | {"real_shape_spread": [shape_spread(real.pixels[:], same_kind)]}


def measure_captioner(real: Dataset) -> dict[str, float]:
    captioner = TransformersCaptioner(SETTINGS.captioner, CPU)
    captions = captioner.caption([Image.fromarray(picture) for picture in real.pixels[:]])
    styles, digits, colours = domain_styles(), [], []
    for caption, label, domain in zip(captions, real.labels, real.domains, strict=True):
        digits.append(DIGITS[label] in caption.split())
        colours.append(tuple(re.findall("|".join(COLOURS), caption)) == styles[domain])
    return {"digit_right": float(np.mean(digits)), "colours_right": float(np.mean(colours))}


@torch.no_grad()
def measure_clip(real: Dataset) -> dict[str, float]:
    model = CLIPModel.from_pretrained(BUILD / "clip", dtype=torch.float32)
    inputs = CLIPProcessor.from_pretrained(BUILD / "clip")(
        text=[f"a photo of a digit {name}." for name in DIGITS],
        images=[Image.fromarray(picture) for picture in real.pixels[:]],
        padding=True,
        return_tensors="pt",
    )
    read = model(**inputs).logits_per_image.argmax(1).numpy()
    return {"zero_shot_accuracy": float((read == real.labels).mean())}


def main() -> None:
    classes, real, _, _ = read_splits(SETTINGS, Images(SETTINGS.model.image_size))
    held_back = real.held_out(0.2, "judge")
    judge = Classifier.initial(blueprint_of(SETTINGS, classes), SETTINGS, CPU)
    lessons = real[~held_back]
    train_locally(judge, lessons.pixels, lessons.labels, SETTINGS.training, SETTINGS.tuning, 0)
    read = judge.logits(real[held_back].pixels).argmax(1).numpy()
    quality = {
        "real_digits": len(real),
        "judge_accuracy": float((read == real.labels[held_back]).mean()),
        "generator": measure_generator(real, judge),
        "captioner": measure_captioner(real),
        "clip": measure_clip(real),
    }
    (ROOT / "quality.json").write_text(json.dumps(quality, indent=1) + "\n")


if __name__ == "__main__":
    main()
