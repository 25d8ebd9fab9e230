"""Plots, drawn by Matplotlib as bare SVG. The style sheet colours them, and Matplotlib is given only numbers."""

import io
import math
import re
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from statistics import quantiles
from xml.etree import ElementTree

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...knowledge import NodeSummary, Standings
from ..rendering.tables import number, standing
from ..rendering.terminal import harmless

Curve = Sequence[tuple[int, float]]

_CLASS = "class:"  # an artist's gid with this prefix becomes its CSS class
_FEW_POINTS = 120
_drawing = threading.Lock()  # Matplotlib's settings and fonts are shared by the process


def progress_chart(standings: Standings, baselines: Sequence[float]) -> Markup:
    """Each measured node with the range of its seeds, the best sound metric so far, and a line for each baseline."""
    measured = [entry for entry in standings.entries if entry.scores]
    if not measured:
        return Markup()
    low, high = _limits(standings, measured, baselines)
    last, few = len(standings.entries) - 1, len(measured) <= _FEW_POINTS

    def clamp(value: float) -> float:
        return min(max(value, low), high)

    groups: dict[tuple[str, str], list[NodeSummary]] = defaultdict(list)
    for entry in sorted(measured, key=lambda entry: entry.winner):  # winners are drawn on top
        marker = "v" if _mean(entry) < low else "^" if _mean(entry) > high else "o"
        groups[standing(entry).plain, marker].append(entry)
    with _drawing:
        axes = _axes(760, 330, "node, in order of proposal")
        spread = [(e.id, y) for e in measured for y in (clamp(min(e.scores)), clamp(max(e.scores)), math.nan)]
        _line(axes, spread, "spread" if few else "spread faint")
        for index, value in enumerate(baselines):
            _line(axes, [(-0.5, clamp(value)), (last + 0.5, clamp(value))], f"baseline series-{index}")
        if sound := [entry for entry in measured if entry.sound and entry.metric is not None]:
            leaders = list(accumulate(sound, lambda best, entry: min(best, entry, key=standings.order)))
            steps = [(entry.id, clamp(_mean(best))) for entry, best in zip(sound, leaders, strict=True)]
            _line(axes, [*steps, (last + 0.5, steps[-1][1])], "best", "steps-post")
        for (name, marker), entries in groups.items():
            points = [entry.id for entry in entries], [clamp(_mean(entry)) for entry in entries]
            dots = axes.scatter(*points, s=90 if few else 16, marker=marker, clip_on=False, zorder=3)
            scale = "" if marker == "o" else " off-scale"
            dots.set(gid=f"{_CLASS}points {name}{scale}", urls=[_link(entry) for entry in entries])
        axes.set(xlim=(-0.5, last + 0.5), ylim=(low, high))
        return _svg(axes, {_link(e): f"{e.id}  {e.name[:120]}: {number(_mean(e))}" for e in measured})


def loss_chart(curves: Sequence[Curve], baseline: Sequence[Curve]) -> Markup:
    with _drawing:
        axes = _axes(760, 250, "step")
        for name, group in (("other", baseline), ("own", curves)):
            for curve in group:
                _line(axes, curve, f"curve {name}")
        axes.margins(x=0)
        return _svg(axes, {})


def _link(entry: NodeSummary) -> str:
    return f"#/node/{entry.id}"


def _mean(entry: NodeSummary) -> float:
    return sum(score / len(entry.scores) for score in entry.scores)


def _limits(standings: Standings, measured: Sequence[NodeSummary], baselines: Sequence[float]) -> tuple[float, float]:
    """Covers the baselines and the best node. One diverged or implausible node must not flatten all the others."""
    trusted = [entry for entry in measured if entry.sound] or measured
    values = [score for entry in trusted for score in entry.scores]
    if len(values) > 3:
        first, _, third = quantiles([*values, *baselines], method="inclusive")
        values = [value for value in values if first - 3 * (third - first) <= value <= third + 3 * (third - first)]
    best = next(standings.ranked(), None)
    values += [*baselines, *(best.scores if best else ())]
    low, high = (max(-1e300, min(end, 1e300)) for end in (min(values, default=0), max(values, default=0)))
    margin = max(0.07 * (high - low), 1e-9 * abs(high)) if high > low else 0.05 * abs(high) or 1
    return low - margin, high + margin


def _axes(width: int, height: int, label: str) -> Axes:
    figure = Figure(figsize=(width / 72, height / 72), frameon=False)
    axes = figure.add_axes((58 / width, 46 / height, 1 - 70 / width, 1 - 58 / height), frameon=False)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(useOffset=False)
    axes.tick_params(bottom=False, left=False, labelsize=12)
    axes.grid(axis="y")
    axes.set_axisbelow(True)
    figure.text(0.53, 4 / height, label, ha="center")
    return axes


def _line(axes: Axes, points: Sequence[tuple[float, float]], name: str, drawstyle: str = "default") -> None:
    axes.plot(*zip(*points, strict=True), gid=_CLASS + name, drawstyle=drawstyle, clip_on=False)


def _svg(axes: Axes, titles: Mapping[str, str]) -> Markup:
    """Drops Matplotlib's inline styles, which the page's security policy forbids."""
    figure, file = axes.get_figure(root=True), io.BytesIO()
    assert figure
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "cliffguard"}):
        figure.savefig(file, format="svg")
    root = ElementTree.fromstring(file.getvalue())
    for element in list(root.iter()):
        element.tag = element.tag.rpartition("}")[2]
        found = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
        element.attrib = {name: value for name, value in found.items() if name not in ("style", "target")}
        if anchor := re.search(r"text-anchor: (\w+)", found.get("style", "")):
            element.set("text-anchor", anchor[1])
        if element.tag == "g" and (gid := element.attrib.pop("id", "")).startswith(_CLASS):
            element.set("class", gid.removeprefix(_CLASS))
        if element.tag == "a":
            ElementTree.SubElement(element, "title").text = harmless(titles[found["href"]])
    root[:] = root.findall("g")
    root.attrib = {"class": "chart", "viewBox": root.attrib["viewBox"]}
    return Markup(re.sub(r">\s+<", "><", ElementTree.tostring(root, encoding="unicode")))
