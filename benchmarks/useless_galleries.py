"""Two spoilt copies of a gallery: one with its labels shuffled, and one of pure noise."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from fedfill.data.parquet import write_parquet
from fedfill.data.sources import list_entries
from fedfill.modalities.image.decoding import decode, to_png
from fedfill.modalities.registry import IMAGE


def main(gallery: str, out: Path) -> None:
    entries, random = list_entries(gallery, IMAGE), np.random.default_rng(0)
    labels = random.permutation([entry.label for entry in entries]).tolist()
    shape = (*decode(entries[0].content).size, 3)

    def noise() -> bytes:
        return to_png(Image.fromarray(random.integers(0, 256, shape, np.uint8)))

    out.mkdir(parents=True, exist_ok=True)
    shuffled = (replace(entry, label=label) for entry, label in zip(entries, labels, strict=True))
    write_parquet(shuffled, out / "shuffled.parquet", IMAGE)
    write_parquet(
        (replace(entry, content=noise()) for entry in entries), out / "noise.parquet", IMAGE
    )


if __name__ == "__main__":
    typer.run(main)
