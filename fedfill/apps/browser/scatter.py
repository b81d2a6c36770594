"""The map: images that look alike to the scorer lie close together."""

import pandas as pd
from nicegui import ui

from fedfill.apps.browser.grid import OpenImage

# The chart's own palette has nine colours, and most label sets have more.
COLOURS = [
    "#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f",
    "#bcbd22", "#17becf", "#393b79", "#e7ba52", "#637939", "#ad494a", "#a55194", "#000000",
]  # fmt: skip


def scatter(placed: pd.DataFrame, total: int, open_image: OpenImage) -> None:
    ui.label(
        f"{len(placed):,} of {total:,} images. Click a point to open it; scroll to zoom."
    ).classes("count text-gray-600")
    series = [
        {
            "type": "scatter",
            "name": label,
            "symbolSize": 9,
            "data": rows[["x", "y", "id"]].to_numpy().tolist(),
        }
        for label, rows in placed.groupby("label")
    ]
    # No tooltip: the chart would read a class's name as HTML there.
    options = {
        "animation": False,
        "color": COLOURS,
        "legend": {"type": "scroll", "top": 0},
        "grid": {"left": 20, "right": 20, "top": 40, "bottom": 20},
        "xAxis": {"show": False, "scale": True},
        "yAxis": {"show": False, "scale": True},
        "dataZoom": [{"type": "inside", "xAxisIndex": 0}, {"type": "inside", "yAxisIndex": 0}],
        "series": series,
    }
    chart = ui.echart(options, renderer="svg").classes("map w-full").style("height: 70vh")
    chart.on("chart:click", lambda click: open_image(click.args["value"][2]), ["value"])
