"""What the model will see of the real data: a few samples of each class, from each site."""

import warnings
from collections.abc import Mapping, Sequence
from io import BytesIO

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from fedfill.data.classes import ClassMap
from fedfill.data.dataset import Dataset
from fedfill.data.entry import NO_DOMAIN
from fedfill.data.names import in_table_order

MOST_CLASSES, MOST_SITES = 40, 8
TILES_ACROSS = 16
SIDE, GAP, DPI = 72, 3, 100
INK = "#555555"


def data_sheet(parts: Mapping[str, Sequence[Dataset]], classes: ClassMap) -> bytes:
    """A PNG with a row for each class, and a block of columns for each site and for each part."""
    blocks = _blocks(parts)
    names = in_table_order(classes.names)[:MOST_CLASSES]
    across = max(2, min(8, TILES_ACROSS // len(blocks)))
    width, height = (across + 0.3) * SIDE, SIDE + 18
    sheet = np.full((len(names) * height, int(len(blocks) * width), 3), 255, np.uint8)
    figure = Figure(figsize=(sheet.shape[1] / DPI, sheet.shape[0] / DPI), dpi=DPI)
    axes = figure.add_axes((0, 0, 1, 1), frame_on=False)
    for column, sets in enumerate(blocks.values()):
        for row, name in enumerate(names):
            found = [(d, r) for d in sets for r, e in enumerate(d.entries) if name in e.classes]
            top, left = row * height, int(column * width)
            # Rows lie in the order of their digests, so these are as good as a random choice.
            for place, (data, at) in enumerate(found[:: max(1, len(found) // across)][:across]):
                tile = _tile(data.pixels[at : at + 1][0])
                sheet[top:, left + place * SIDE :][: len(tile), : len(tile)] = tile
            axes.text(left, top + SIDE, f"{len(found):,}", va="top", size=8, color=INK)
    axes.imshow(sheet, interpolation="none")
    lefts, middles = np.arange(len(blocks)) * width, np.arange(len(names)) * height + SIDE / 2
    axes.set_xticks(lefts, [_cut(title) for title in blocks], ha="left", parse_math=False)
    axes.set_yticks(middles, [_cut(name) for name in names], parse_math=False)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        figure.savefig(file := BytesIO(), format="png", bbox_inches="tight")
    return file.getvalue()


def _blocks(parts: Mapping[str, Sequence[Dataset]]) -> dict[str, list[Dataset]]:
    """The first part is shown by site, and the others whole."""
    (first, sets), *others = parts.items()
    sites = sorted({str(site) for each in sets for site in np.unique(each.domains)})
    by_site = {
        first if site == NO_DOMAIN else f"{first}\n{site}": [d[d.domains == site] for d in sets]
        for site in sites[:MOST_SITES]
    }
    return by_site | {name: list(each) for name, each in others}


def _tile(pixels: np.ndarray) -> np.ndarray:
    """A clip's spectrogram gets its time from left to right."""
    image = Image.fromarray(pixels[:, ::-1, 0].T if pixels.shape[2] == 1 else pixels)
    how = Image.Resampling.NEAREST if max(image.size) < SIDE else Image.Resampling.BILINEAR
    return np.asarray(image.resize((SIDE - GAP, SIDE - GAP), how).convert("RGB"))


def _cut(text: str) -> str:
    return "\n".join(line if len(line) <= 20 else f"{line[:19]}…" for line in text.split("\n")[:2])
