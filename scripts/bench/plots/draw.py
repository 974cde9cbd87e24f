# SPDX-License-Identifier: BSD-3-Clause
"""Draws a chart with matplotlib, into a small file that is the same for the same chart."""

import io
import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from PIL import Image

from .chart import AXES, Chart, Panel, Series

Axes = Any

# Okabe and Ito's colours, which the colour-blind can tell apart. Markers repeat the difference.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c6d31"]
MARKERS = "os^DvPX"
DASHES = ["-", (0, (4, 2)), (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5))]
GREY, PROJECTION_TINT, PROJECTION_INK = "#666666", "#fff8e8", "#a86b00"
LOGARITHMIC = ("size", "frame", "flows", "cores")
WIDTH, LINE_HEIGHT = 10, 0.22  # inches
STYLE = {
    "font.size": 9, "axes.titlesize": 9.5, "axes.spines.top": False, "axes.spines.right": False,
    "axes.axisbelow": True, "axes.edgecolor": GREY, "grid.color": "#e4e4e4",
    "legend.frameon": False, "figure.constrained_layout.hspace": 0.07,
    "text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "moonlane",
}


def distinct(items: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(items))


def figure_text(value: float, key: str = "") -> str:
    if key == "loss":
        return f"{100 * value:.2g}%" if value < 0.1 else f"{value:.0%}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Styles:
    """Gives each label one look in all panels, and panels that compare one scale."""

    def __init__(self, chart: Chart) -> None:
        everything = [series for panel in chart.panels for series in panel.series]
        self.chart = chart
        self.colours = distinct(series.colour for series in everything)
        self.dashes = distinct(series.dash for series in everything)
        self.tops: dict[tuple[Any, str], float] = defaultdict(float)
        for panel in chart.panels:
            self.tops[panel.scale, panel.y] = max(
                self.tops[panel.scale, panel.y],
                *(point.y for series in panel.series for point in series.points))

    def colour(self, name: str) -> str:
        return COLOURS[self.colours.index(name) % len(COLOURS)]

    def line(self, colour: str, dash: str) -> dict[str, Any]:
        place = self.dashes.index(dash) + self.chart.projection
        number = self.colours.index(colour)
        # Lines often coincide. Each is a little thinner than the one below it, so that all show.
        weight = min(len(self.colours) - 1, 4) * (1 - number / max(len(self.colours) - 1, 1))
        return {"color": self.colour(colour), "linestyle": DASHES[place % len(DASHES)],
                "marker": MARKERS[number % len(MARKERS)], "linewidth": 1.3 + 0.3 * weight,
                "markersize": 4 + 0.9 * weight}

    def legend(self) -> list[Any]:
        if self.chart.form != "lines":
            keys = [Patch(color=self.colour(name), label=name) for name in self.colours if name]
            doubt = Patch(facecolor="white", edgecolor=GREY, hatch="////", label=self.chart.doubt)
            return keys + [doubt] * bool(self.chart.doubt)
        keys = [Line2D([], [], label=name, **self.line(name, self.dashes[0]))
                for name in self.colours if name]
        keys += [Line2D([], [], label=name, color=GREY,
                        linestyle=self.line(self.colours[0], name)["linestyle"])
                 for name in self.dashes if name]
        hollow = Line2D([], [], label=f"hollow: {self.chart.doubt}", color=GREY, linestyle="",
                        marker="o", markerfacecolor="white")
        return keys + [hollow] * bool(self.chart.doubt)


def x_axis_set(axes: Axes, key: str, values: list[Any]) -> dict[Any, float]:
    """Returns each value's place. IMIX has no size, and stands apart on the right."""
    places = {value: value for value in values if value != "imix"}
    if "imix" in values:
        places["imix"] = 2.2 * max(places, default=1)
    if key in LOGARITHMIC:
        axes.set_xscale("log")
        axes.minorticks_off()
    if key != "offered_mpps":
        scaled = {value: math.log(place) if key in LOGARITHMIC else place
                  for value, place in places.items()}
        gap = (max(scaled.values()) - min(scaled.values())) / 11
        ticks: list[Any] = []
        for value in sorted(scaled, key=scaled.__getitem__, reverse=True):
            if not ticks or scaled[ticks[-1]] - scaled[value] >= gap:
                ticks.append(value)
        axes.set_xticks([places[tick] for tick in ticks], [str(tick).upper() for tick in ticks])
    axes.set_xlabel(AXES[key])
    return places


def line_draw(axes: Axes, series: Series, places: dict[Any, float], style: dict[str, Any]) -> None:
    joined = [point for point in series.points if point.x != "imix"]
    axes.plot([places[point.x] for point in joined], [point.y for point in joined],
              **style | {"marker": ""})
    for doubtful in False, True:
        points = [point for point in series.points if point.doubtful == doubtful]
        axes.plot([places[point.x] for point in points], [point.y for point in points],
                  **style | {"linestyle": ""}, clip_on=False, in_layout=False,
                  markerfacecolor="white" if doubtful else style["color"])


def remarks_draw(axes: Axes, panel: Panel, styles: Styles) -> None:
    """Says in a corner where each line peaks, and which bottleneck holds it there."""
    for row, series in enumerate(each for each in panel.series[::-1] if each.points[0].remark):
        peak = max(series.points, key=lambda point: point.y)
        text = f"{figure_text(peak.y)} on {peak.x} cores; limit: {peak.remark}"
        axes.annotate(text, (1, 0), (-3, 4 + 11 * row),
                      xycoords="axes fraction", textcoords="offset points", ha="right",
                      color=styles.colour(series.colour), fontsize=8)


def lines_draw(axes: Axes, panel: Panel, styles: Styles) -> None:
    key = styles.chart.x
    points = [point for series in panel.series for point in series.points]
    places = x_axis_set(axes, key, distinct(point.x for point in points))
    for series in panel.series:
        line_draw(axes, series, places, styles.line(series.colour, series.dash))
    remarks_draw(axes, panel, styles)
    if panel.y == "latency":
        axes.set_yscale("log")
        spread = max(point.y for point in points) / min(point.y for point in points)
        axes.yaxis.set_major_locator(LogLocator(subs=[1] if spread > 100 else [1, 2, 5]))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: figure_text(value)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, 1.12 * (styles.tops[panel.scale, panel.y] or 1))
    if key == "offered_mpps":
        axes.set_xlim(left=0)
    forwarded = (key, panel.y) == ("offered_mpps", "mpps")
    if forwarded:
        axes.axline((0, 0), slope=1, color="#aaaaaa", linewidth=0.8, zorder=1)
    axes.set_ylabel("Forwarded, Mpps" if forwarded else AXES[panel.y])
    axes.grid(True)


def bars_draw(axes: Axes, panel: Panel, styles: Styles) -> None:
    stacked = styles.chart.form == "stacks"
    names = distinct(point.x for series in panel.series for point in series.points)
    height = 0.8 if stacked else 0.8 / len(panel.series)
    ends = dict.fromkeys(names, 0.0)
    for number, series in enumerate(panel.series):
        shift = 0 if stacked else height * (number + 0.5) - 0.4
        for point in series.points:
            y, left = names.index(point.x) + shift, ends[point.x] if stacked else 0
            axes.barh(y, point.y, height, left, color=styles.colour(series.colour),
                      edgecolor="white", linewidth=0.5, hatch="////" * point.doubtful)
            ends[point.x] = max(ends[point.x], left + point.y)
            if not stacked or series is panel.series[-1]:
                axes.annotate(figure_text(left + point.y, panel.y), (left + point.y, y), (3, 0),
                              textcoords="offset points", va="center", fontsize=8)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_xlim(0, 1.2 * max(ends.values()) or 1)
    axes.set_xticks([])
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(length=0)


def grid_of(chart: Chart) -> tuple[int, float]:
    """The number of columns, and a panel's height."""
    count = len(chart.panels)
    columns = 2 if count == 4 else 4 if count > 6 and count != 9 else min(count, 3)
    if chart.form == "lines":
        if len({panel.y for panel in chart.panels}) == 2:
            columns = 2
        return columns, {1: 4.2, 2: 3.0, 3: 2.6, 4: 2.3}[columns]
    rows = max(len(panel.series[0].points) if chart.form == "stacks"
               else sum(len(series.points) for series in panel.series) for panel in chart.panels)
    return columns, 0.7 + 0.19 * rows


def heading_draw(figure: Any, chart: Chart, note: str, legend: list[Any]) -> None:
    """Adds room above the panels for the title, what the cases share, and the legend."""
    subtitle = ". ".join(filter(None, [chart.subtitle, note]))
    longest = max((len(key.get_label()) for key in legend), default=0)
    columns = len(legend) if sum(len(key.get_label()) + 9 for key in legend) < 150 \
        else max(150 // (longest + 9), 1)
    rows = math.ceil(len(legend) / columns) if legend else 0
    above = 0.4 + LINE_HEIGHT * bool(subtitle)
    room = above + LINE_HEIGHT * rows
    height = figure.get_figheight() + room
    figure.set_figheight(height)
    figure.get_layout_engine().set(rect=(0.005, 0, 0.985, 1 - room / height))
    title = f"Projection, not measured: {chart.title[0].lower()}{chart.title[1:]}" \
        if chart.projection else chart.title
    figure.text(0.01, 1 - 0.12 / height, title, fontsize=12, weight="bold", va="top",
                color=PROJECTION_INK if chart.projection else "black")
    figure.text(0.01, 1 - 0.38 / height, subtitle, color=GREY, va="top")
    if legend:
        figure.legend(handles=legend, ncol=columns, loc="upper left", borderaxespad=0, borderpad=0,
                      bbox_to_anchor=(0.01, 1 - above / height), handlelength=2.6,
                      columnspacing=1.4)


def figure_of(chart: Chart, note: str) -> Any:
    styles = Styles(chart)
    columns, height = grid_of(chart)
    rows = math.ceil(len(chart.panels) / columns)
    figure = Figure(figsize=(WIDTH, rows * height), layout="constrained")
    for number, panel in enumerate(chart.panels):
        axes = figure.add_subplot(rows, columns, number + 1)
        if chart.form == "lines":
            lines_draw(axes, panel, styles)
            axes.set_title(panel.title)
        else:
            bars_draw(axes, panel, styles)
            axes.set_title(panel.title or AXES[panel.y], loc="left")
            names = [[point.x for point in each.series[0].points] for each in chart.panels]
            if number % columns and names[number] == names[number - 1]:
                axes.tick_params(labelleft=False)
        if chart.projection:
            axes.set_facecolor(PROJECTION_TINT)
    heading_draw(figure, chart, note, styles.legend())
    return figure


def draw(chart: Chart, note: str, path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = figure_of(chart, note)
        if path.suffix != ".png":
            date = "Date" if path.suffix == ".svg" else "CreationDate"
            figure.savefig(path, metadata={date: None})
            return
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=100)
    # A palette makes the file much smaller.
    Image.open(buffer).convert("RGB").quantize(256).save(path, optimize=True)
