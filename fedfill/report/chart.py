"""The accuracy curves."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fedfill.report.results import Result
from fedfill.report.thumbnails import data_url

SUBJECT_COLOUR = "#0b6bcb"
BASELINE_COLOURS = ("#8a8f98", "#d9822b", "#5c9e6e", "#a05fb4")


def accuracy_chart(subject: Result, baselines: Sequence[Result]) -> str:
    figure = Figure(figsize=(6.4, 3.3), layout="constrained")
    axes = figure.subplots()
    results, lines = [*baselines, subject], []
    for index, result in enumerate(results):
        curve = result.summary["accuracy_by_round"]
        baseline_colour = BASELINE_COLOURS[index % len(BASELINE_COLOURS)]
        lines += axes.plot(
            range(1, len(curve) + 1),
            curve,
            color=SUBJECT_COLOUR if result is subject else baseline_colour,
            marker="o" if len(curve) <= 40 else None,
            markersize=3,
        )
    axes.set(xlabel="round", ylabel="test accuracy", ylim=(0, 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    for text in axes.legend(lines, [result.name for result in results], frameon=False).get_texts():
        text.set_parse_math(False)
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", metadata={"Date": None})
    return data_url("image/svg+xml", stream.getvalue())
