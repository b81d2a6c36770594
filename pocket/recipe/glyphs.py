"""Stage: fetch the fonts and thin each digit to points along its centre line."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from fontTools.ttLib import TTFont
from PIL import Image, ImageDraw, ImageFont
from rich.progress import track
from safetensors.torch import save_file
from skimage.morphology import skeletonize

from recipe.project import BUILD, PARAMS

POINTS = 160


def unpack(package: str, folder: Path) -> Path:
    """Unpack a Debian package without installing it, which needs no root."""
    subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
    (archive,) = folder.glob(f"{package}_*.deb")
    subprocess.run(["dpkg", "-x", archive, folder / package], check=True)
    return folder / package


def centre_lines(font_file: Path) -> torch.Tensor:
    """Return (10, POINTS, 2): each digit's (x, y) points, centred and one unit high."""
    mapped = TTFont(font_file).getBestCmap() or {}
    if any(ord(digit) not in mapped for digit in "0123456789"):
        raise ValueError(f"{font_file.name} lacks digits and would draw boxes for them")
    font = ImageFont.truetype(font_file, 160)
    lines = []
    for digit in "0123456789":
        page = Image.new("L", (400, 400))
        ImageDraw.Draw(page).text((200, 200), digit, fill=255, font=font, anchor="mm")
        points = np.argwhere(skeletonize(np.asarray(page) > 127))[:, ::-1]
        points = points[np.linspace(0, len(points) - 1, POINTS).astype(int)]
        lines.append((points - points.mean(axis=0)) / np.ptp(points[:, 1]))
    return torch.tensor(np.stack(lines), dtype=torch.float32)


def main() -> None:
    glyphs = {}
    with tempfile.TemporaryDirectory() as scratch:
        for kind, packages in PARAMS["fonts"].items():
            fonts = []
            for package, names in track(packages.items(), f"{kind} fonts"):
                folder = unpack(package, Path(scratch))
                fonts += [centre_lines(min(folder.rglob(name))) for name in names]
            glyphs[kind] = torch.stack(fonts)
    BUILD.mkdir(exist_ok=True)
    save_file(glyphs, BUILD / "glyphs.safetensors")


if __name__ == "__main__":
    main()
