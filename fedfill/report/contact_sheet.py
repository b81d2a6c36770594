"""A pool's newest images, a column to each class."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from fedfill.modalities.image.decoding import to_pixels
from fedfill.runs.pool.samples import SampleKey, read_samples
from fedfill.runs.run_folder import RunFolder

ROWS, SIDE, GAP = 6, 64, 2


def contact_sheet(folder: RunFolder, pool: Sequence[SampleKey], most_classes: int) -> Figure:
    present = {member.label for member in pool}
    labels = [name for name in folder.record().classes.names if name in present][:most_classes]
    sheet, tile = np.full((ROWS * SIDE, len(labels) * SIDE, 3), 255, np.uint8), SIDE - GAP
    for column, label in enumerate(labels):
        newest = [member for member in pool if member.label == label][-ROWS:]
        for row, sample in enumerate(read_samples(folder, newest)):
            sheet[row * SIDE :, column * SIDE :][:tile, :tile] = to_pixels(sample.picture, tile)
    figure = Figure(figsize=(0.3 + 0.7 * len(labels), 0.9 + 0.7 * ROWS), layout="constrained")
    axes = figure.subplots()
    axes.imshow(sheet)
    centres = (np.arange(len(labels)) + 0.5) * SIDE
    axes.set_xticks(centres, [name[:16] for name in labels], rotation=30, parse_math=False)
    axes.set(yticks=[], frame_on=False)
    return figure
