"""Stage: bend the glyphs as a hand would, ink them and colour them."""

import math
from dataclasses import dataclass

import torch
from rich.progress import track
from safetensors.torch import load_file, save_file
from torch.nn import functional

from recipe.project import BUILD, PARAMS
from recipe.styles import DARK, LIGHT, RGB, SIZE, STROKES, Look

CHUNK = 40


@dataclass(frozen=True)
class Corpus:
    pixels: torch.Tensor  # (n, 3, SIZE, SIZE), uint8
    attributes: torch.Tensor  # (n, 4), in Look's order

    @classmethod
    def load(cls) -> "Corpus":
        return cls(**load_file(BUILD / "corpus.safetensors"))

    def pick(self, count: int) -> torch.Tensor:
        return torch.randint(len(self.pixels), (count,))

    def images(self, rows: torch.Tensor) -> torch.Tensor:
        """Pixels scaled to [-1, 1], as every pocket model takes them."""
        return self.pixels[rows] / 127.5 - 1

    def looks(self, rows: torch.Tensor) -> list[Look]:
        return [Look(*row) for row in self.attributes[rows].tolist()]


def uniform(low: float, high: float, *shape: int) -> torch.Tensor:
    return torch.empty(shape).uniform_(low, high)


def bend(points: torch.Tensor, upright: torch.Tensor) -> torch.Tensor:
    """Apply slow waves, a change of width, a slant and a turn to each glyph."""
    count = len(points)
    for frequency, amplitude in ((2.5, 0.05), (2.5, 0.05), (6.0, 0.018)):
        phase = points @ (frequency * torch.randn(count, 2, 1)) + uniform(0, math.tau, count, 1, 1)
        points = points + amplitude * phase.sin() * torch.randn(count, 1, 2)
    x, y = points.unbind(-1)
    lean = torch.where(upright, 0.4, 1.0)[:, None]
    x = x * uniform(0.8, 1.45, count, 1) - y * lean * uniform(-0.25, 0.45, count, 1)
    turn = lean * 0.12 * torch.randn(count, 1)
    return torch.stack([x * turn.cos() - y * turn.sin(), x * turn.sin() + y * turn.cos()], -1)


def place(points: torch.Tensor, blurry: torch.Tensor) -> torch.Tensor:
    """Scale to pixels. Blurry digits stand for tightly cropped, coarse scans."""
    count = len(points)
    low, high = points.amin(1, keepdim=True), points.amax(1, keepdim=True)
    cropped = blurry[:, None, None]
    extent = torch.where(cropped, uniform(25, 29, count, 1, 1), uniform(17.5, 22, count, 1, 1))
    centre = torch.where(cropped, (low + high) / 2, points.mean(1, keepdim=True))
    points = (points - centre) * extent / (high - low).amax(-1, keepdim=True)
    points[..., 0] *= torch.where(blurry, uniform(0.8, 1.05, count), 1.0)[:, None]
    return points + (SIZE - 1) / 2 + 0.5 * torch.randn(count, 1, 2)


def ink(points: torch.Tensor, stroke: torch.Tensor) -> torch.Tensor:
    """Return (n, 1, SIZE, SIZE): how much of each pixel the pen covers."""
    count = len(points)
    radii = torch.tensor([[0.8, 1.45], [1.45, 2.4], [1.7, 3.0]])[stroke]
    radius = torch.lerp(radii[:, 0], radii[:, 1], torch.rand(count))[:, None]
    grid = torch.cartesian_prod(torch.arange(SIZE), torch.arange(SIZE)).flip(-1).float()
    distance = torch.cdist(grid.expand(count, -1, -1), points).amin(-1)
    cover = ((radius - distance) / uniform(1.0, 2.0, count, 1) + 0.5).clamp(0, 1)
    cover = cover.view(count, 1, SIZE, SIZE)
    coarse = functional.interpolate(functional.avg_pool2d(cover, 4), SIZE, mode="bilinear")
    return torch.where((stroke == STROKES.index("blurry")).view(-1, 1, 1, 1), coarse, cover)


def render(glyphs: dict[str, torch.Tensor], count: int) -> Corpus:
    digit, stroke = torch.randint(10, (count,)), torch.randint(len(STROKES), (count,))
    by_hand, printed = (
        glyphs[kind][torch.randint(len(glyphs[kind]), (count,)), digit]
        for kind in ("hand", "print")
    )
    is_hand = torch.rand(count, 1, 1) < PARAMS["corpus"]["hand_share"]
    blurry = stroke == STROKES.index("blurry")
    cover = ink(place(bend(torch.where(is_hand, by_hand, printed), blurry), blurry), stroke)

    dark = torch.randint(len(DARK), (count,))
    light = len(DARK) + torch.randint(len(LIGHT), (count,))
    dark_ink = torch.rand(count) < 0.5
    pen, paper = torch.where(dark_ink, dark, light), torch.where(dark_ink, light, dark)
    palette = torch.tensor(list(RGB.values()), dtype=torch.float32)[..., None, None]
    pen_rgb, paper_rgb = (palette[c] + uniform(-14, 14, count, 3, 1, 1) for c in (pen, paper))
    pixels = torch.lerp(paper_rgb, pen_rgb, cover).round().clamp(0, 255).byte()
    return Corpus(pixels, torch.stack([digit, pen, paper, stroke], 1))


def main() -> None:
    torch.manual_seed(PARAMS["seed"])
    glyphs = load_file(BUILD / "glyphs.safetensors")
    chunks = range(PARAMS["corpus"]["images"] // CHUNK)
    parts = [render(glyphs, CHUNK) for _ in track(chunks, "rendering")]
    save_file(
        {
            "pixels": torch.cat([part.pixels for part in parts]),
            "attributes": torch.cat([part.attributes for part in parts]),
        },
        BUILD / "corpus.safetensors",
    )


if __name__ == "__main__":
    main()
