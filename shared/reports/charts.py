"""The kinds of chart that reports use, as SVG images to embed."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

Options = ParamSpec("Options")
Series = tuple[Sequence[float], Sequence[float | None]]

BLUE, ORANGE, GREEN, GREY = "#1f6fb4", "#d9711a", "#2f8f5b", "#8a93a1"
_COLOURS = (BLUE, ORANGE, GREEN, "#8256b0", "#c23b4f", "#7a5c3e", "#1aa3a8", "#566070")
_WIDTH, _HEIGHT, _ROW = 5.2, 3.2, 0.28
_LONGEST_NAME = 28
_STYLE: Any = {
    "svg.fonttype": "none",  # text stays text, drawn by the browser in any script
    "svg.hashsalt": "fedfraud",
    "text.parse_math": False,  # a dollar sign in a bank's name is not TeX
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Chart:
    source: str
    caption: str


def _chart(draw: Callable[Concatenate[Axes, Options], None]) -> Callable[Concatenate[str, Options], Chart]:
    """Turn a function that draws on axes into one that takes a caption and returns a chart."""

    @wraps(draw)
    def chart(caption: str, /, *args: Options.args, **kwargs: Options.kwargs) -> Chart:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(figsize=(_WIDTH, _HEIGHT))
            # Fixed margins, since an automatic layout draws everything twice.
            draw(figure.add_axes((0.16, 0.16, 0.79, 0.8)), *args, **kwargs)
            image = io.BytesIO()
            figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
        return Chart("data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode(), caption)

    return chart


def _named_rows(axes: Axes, names: Sequence[str]) -> np.ndarray:
    """Give each name a row, from the top, and make room for the rows and the names."""
    names = [name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…" for name in names]
    height, left = max(2.0, 0.9 + _ROW * len(names)), 0.06 + 0.0145 * max(map(len, names))
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.set_figheight(height)
    axes.set_position((left, 0.5 / height, 0.96 - left, 1 - 0.8 / height))
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return np.arange(len(names))


@_chart
def lines(
    axes: Axes,
    series: Mapping[str, Series],
    *,
    x: str,
    y: str,
    whole_x: bool = False,
    unit_square: bool = False,
) -> None:
    drawn = [axes.plot(xs, np.array(ys, float), marker="." if len(xs) <= 30 else None)[0] for xs, ys in series.values()]
    axes.set(xlabel=x, ylabel=y)
    if whole_x:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if unit_square:
        axes.set(xlim=(0, 1.01), ylim=(0, 1.02))
    if len(series) > 1:
        axes.legend(drawn, list(series), loc="lower left" if unit_square else "lower right")


@_chart
def reliability(axes: Axes, bands: Sequence[Mapping[str, float]]) -> None:
    # A logarithmic axis has no zero, so a band with no frauds sits on the floor.
    floor = 1e-4
    predicted, observed = (np.maximum([band[key] for band in bands], floor) for key in ("predicted", "observed"))
    axes.plot([floor, 1], [floor, 1], color=GREY, linestyle=":")
    axes.plot(predicted, observed, marker="o", clip_on=False)
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="Score",
        ylabel="Share that was fraud",
        xlim=(floor, 1),
        ylim=(floor, 1),
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{'≤' * int(value <= floor)}{100 * value:g}%"))
        axis.set_minor_locator(NullLocator())


@_chart
def bars(axes: Axes, values: Mapping[str, float], *, x: str, colour: str = BLUE, whole: bool = True) -> None:
    axes.barh(_named_rows(axes, list(values)), list(values.values()), color=colour)
    if whole:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    axes.set_xlabel(x)


@_chart
def intervals(axes: Axes, estimates: Mapping[str, tuple[float, float, float]], *, x: str, zero: bool = False) -> None:
    """Each estimate is a value, with its interval's low and high ends. With `zero`, colour tells the side."""
    rows = _named_rows(axes, list(estimates))
    value, low, high = np.array(list(estimates.values()), float).T
    colours = np.select([low > 0, high < 0], [GREEN, ORANGE], GREY) if zero else np.full(len(rows), BLUE)
    axes.hlines(rows, low, high, colors=colours.tolist(), linewidth=2)
    axes.scatter(value, rows, c=colours.tolist(), zorder=3)
    if zero:
        axes.axvline(0, color=GREY, linewidth=1, linestyle=":")
    axes.set_xlabel(x)


@_chart
def scatter(axes: Axes, points: np.ndarray, labels: np.ndarray, *, names: Sequence[str] = ("Normal", "Fraud")) -> None:
    for label, (name, colour) in enumerate(zip(names, (GREY, ORANGE), strict=True)):
        axes.plot(
            *points[labels == label].T,
            ".",
            color=colour,
            alpha=0.55,
            markersize=5,
            markeredgewidth=0,
            label=name,
        )
    axes.set(xticks=[], yticks=[], xlabel="First principal component", ylabel="Second principal component")
    axes.legend(loc="upper center", ncols=2, markerscale=2.5, handletextpad=0)
    axes.margins(y=0.15)


@_chart
def heat_map(axes: Axes, image: np.ndarray, names: Mapping[int, str]) -> None:
    """`names` has the pixels to point out, by their place in the flattened image."""
    axes.set_position((0.02, 0.05, 0.5, 0.9))
    axes.imshow(image, cmap="Oranges", vmin=0)
    axes.set(xticks=[], yticks=[])
    for number, (pixel, name) in enumerate(names.items(), start=1):
        row, column = divmod(pixel, image.shape[1])
        axes.text(
            column,
            row,
            str(number),
            ha="center",
            va="center",
            bbox={"fc": "w", "lw": 0, "pad": 1},
        )
        axes.text(1.03, 1 - 0.11 * number, f"{number} {name[:40]}", transform=axes.transAxes, fontsize=7.5)
