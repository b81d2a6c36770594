"""The map: images with like features lie close together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from nicegui import events, ui
from numpy.typing import NDArray

from fedfill.apps.browser.grid import OpenImage
from fedfill.apps.browser.selection import Selection
from fedfill.base.errors import InputError
from fedfill.data.pixel_view import Rows

MAX_MAPPED = 1500
MIN_MAPPED = 5
# The chart's own palette has nine colours, and most label sets have more.
COLOURS = [
    "#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f",
    "#bcbd22", "#17becf", "#393b79", "#e7ba52", "#637939", "#ad494a", "#a55194", "#000000",
]  # fmt: skip

Point = tuple[float, float, str]  # with its image's id


@dataclass(frozen=True)
class Layout:
    by_label: dict[str, list[Point]]
    total: int

    @classmethod
    def of(
        cls, ids: Sequence[str], labels: Sequence[str], embed: Callable[[Rows], NDArray[Any]]
    ) -> Self:
        """t-SNE of up to MAX_MAPPED of the images."""
        from sklearn.manifold import TSNE

        if len(ids) < MIN_MAPPED:
            raise InputError(f"A map needs at least {MIN_MAPPED} images, and these are {len(ids)}.")
        rows = np.sort(np.random.default_rng(0).permutation(len(ids))[:MAX_MAPPED])
        layout = TSNE(perplexity=min(30, len(rows) / 3), max_iter=500, random_state=0)
        by_label: dict[str, list[Point]] = {name: [] for name in sorted({labels[r] for r in rows})}
        for row, (x, y) in zip(rows, layout.fit_transform(embed(rows)).tolist(), strict=True):
            by_label[labels[row]].append((round(x, 3), round(y, 3), ids[row]))
        return cls(by_label, len(ids))


def scatter(layout: Layout, selection: Selection, open_image: OpenImage) -> None:
    groups = list(layout.by_label.values())
    points = [point for group in groups for point in group]

    def rings() -> dict[str, Any]:
        return {"id": "rings", "data": [point for point in points if point[2] in selection.ids]}

    def take_up(wanted: bool) -> None:
        tool = {"key": "brush", "brushOption": {"brushType": wanted and "polygon"}}
        chart.run_chart_method("dispatchAction", {"type": "takeGlobalCursor", **tool})

    def catch(lasso: events.GenericEventArguments) -> None:
        selection.add(groups[i][row][2] for i, rows in lasso.args["rows"] for row in rows)
        chart.run_chart_method("dispatchAction", {"type": "brush", "areas": []})

    with ui.row().classes("w-full items-center justify-between"):
        ui.label(
            f"{len(points):,} of {layout.total:,} images. Click a point to open it; scroll to zoom."
        ).classes("count text-gray-600")
        ui.switch("Select with a lasso", on_change=lambda switched: take_up(bool(switched.value)))
    series = [
        {"type": "scatter", "name": label, "symbolSize": 9, "data": group}
        for label, group in layout.by_label.items()
    ]
    ring = {"color": "none", "borderColor": "black", "borderWidth": 1.5, "opacity": 1}
    series.append(
        {"type": "scatter", "symbolSize": 14, "itemStyle": ring, "silent": True} | rings()
    )
    # No tooltip: the chart would read a class's name as HTML there.
    options = {
        "animation": False,
        "color": COLOURS,
        "legend": {"type": "scroll", "top": 0, "data": list(layout.by_label)},
        "grid": {"left": 20, "right": 20, "top": 40, "bottom": 20},
        "xAxis": {"show": False, "scale": True},
        "yAxis": {"show": False, "scale": True},
        "dataZoom": [
            {"type": "inside", axis: 0, "filterMode": "none"}
            for axis in ("xAxisIndex", "yAxisIndex")
        ],
        "brush": {"seriesIndex": list(range(len(groups))), "transformable": False},
        "toolbox": {"show": False},
        "series": series,
    }
    chart = ui.echart(options, renderer="svg").classes("map w-full").style("height: 75vh")
    chart.on("chart:click", lambda click: open_image(click.args["value"][2]), ["value"])
    # The chart tells what lies inside while the lasso is drawn. It counts once that is let go.
    keep = "e => window.lassoed = e.batch[0].selected.map(s => [s.seriesIndex, s.dataIndex])"
    chart.on("chart:brushselected", js_handler=keep)
    chart.on("chart:brushEnd", catch, js_handler="() => emit({rows: window.lassoed ?? []})")
    selection.watch(chart, lambda: chart.run_chart_method("setOption", {"series": [rings()]}))
