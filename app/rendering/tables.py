"""Nodes, rankings and costs as terminal text."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from textwrap import fill

from rich import box
from rich.table import Table
from rich.text import Text

from ...graph import Entrant, Run, SideBySide
from ...knowledge import Cost, Decision, Difference, NodeSummary, RunInfo
from .terminal import one_line, plain

_ROOM_FOR_LINEAGE = 110
_FURTHER_METRICS = 2
_REASON_CHARS = 300
_FEWEST_DIGITS, _MOST_DIGITS = 6, 12
_STYLES = {"invalid": "red", "failed": "red", "revoked": "red", "held": "yellow", "scored": "", "pending": "cyan"}
_MEANINGS = {
    "winner": "passed every review, and beat the median of the nodes before it",
    "not reviewed": "its review waits until it leads or becomes a parent. Until then it has no rank",
    "unreviewed": "its review could not be read. Until it can, it has no rank",
}
_DECISIONS = {
    "approve": "Approved",
    "hold": "Held again",
    "revoke": "Revoked: ",
    "restore": "Restored, after it passed the gates",
    "doubt": "Put in doubt, since an ancestor was revoked",
    "pass": "Passed an audit",
    "acquit": "Passed the gate that had revoked it",
}


def number(value: float | None, digits: int = _FEWEST_DIGITS) -> str:
    return "-" if value is None else f"{value:#.{digits}g}"


def metric_digits(entries: Iterable[NodeSummary | Entrant]) -> int:
    """The fewest that tell these nodes' metrics apart. Beyond the most, a difference is taken for rounding."""
    metrics = sorted({entry.metric for entry in entries if entry.metric is not None})
    needed = (
        1 + Decimal(max(-low, high)).adjusted() - (Decimal(high) - Decimal(low)).adjusted()
        for low, high in pairwise(metrics)
    )
    return max([_FEWEST_DIGITS, *(digits for digits in needed if digits <= _MOST_DIGITS)])


def short_number(value: float | None) -> str:
    return "-" if value is None else f"{value:.6g}"


def metric_names(info: RunInfo, entries: Iterable[NodeSummary]) -> list[str]:
    """The further metrics that a table has room for: those with a direction, and then the first of the others."""
    names = dict.fromkeys([*info.rules.directions, *(name for entry in entries for name in entry.metrics)])
    return list(names)[: max(_FURTHER_METRICS, len(info.rules.directions))]


def standing(entry: NodeSummary) -> Text:
    if entry.winner:
        return plain("winner", "green")
    if entry.unexamined and entry.status != "held":
        return plain("unexamined", "yellow")
    if entry.unreviewed and not entry.sound:
        return plain("unreviewed", "yellow")
    if entry.review_deferred and entry.status == "scored":
        return plain("not reviewed", "dim")
    faulty = entry.status == "scored" and not entry.sound
    return plain("faulty", "red") if faulty else plain(entry.status, _STYLES.get(entry.status, "dim"))


def decision_text(decision: Decision) -> str:
    return _DECISIONS[decision.action] + decision.why


def _lineage(entry: NodeSummary) -> str:
    return entry.origin + (", descended from a revoked node" if entry.descended_from_revoked else "")


def _reviews(entry: NodeSummary) -> str:
    marks = [f"{reviewer} {f'{mark}/5' if mark else 'unreadable'}" for reviewer, mark in entry.marks.items()]
    if marks:
        return f"Reviews: {', '.join(marks)}."
    return "It is reviewed if it comes to lead or breed." if entry.review_deferred else ""


def _reason(entry: NodeSummary) -> str:
    """A long one ends with the last whole sentence that fits."""
    reason = f"{entry.stopped_by}: {entry.reason}" if entry.stopped_by not in ("", "duplicate") else entry.reason
    end = reason.rfind(". ", _REASON_CHARS // 3, _REASON_CHARS)
    return reason[: end + 1] if len(reason) > _REASON_CHARS and end > 0 else reason


def _title(entry: NodeSummary) -> Text:
    """A starting node is what the others have to beat, so to call it a winner would mislead."""
    return plain("scored") if entry.is_start and entry.winner else standing(entry)


def entry_line(entry: NodeSummary) -> Text:
    title = plain("scored") if entry.review_deferred and entry.status == "scored" else _title(entry)
    line = one_line(f"node {entry.id} {entry.name} ({_lineage(entry)})") + plain(": ") + title
    if entry.metric is not None:
        line += plain(f" {number(entry.metric)}")
    remark = _reason(entry) or _reviews(entry)
    return line + plain(". ") + one_line(remark, "dim", _REASON_CHARS) if remark else line


def fault_line(faulty_line: str) -> Text:
    return plain("    at ") + one_line(faulty_line, "red")


def _table(*columns: str, right: Sequence[str] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in columns:
        justify = "right" if column in right else "left"
        table.add_column(plain(column), justify=justify, overflow="fold", no_wrap=column not in ("name", "from"))
    return table


def ranking(run: Run, top: int, width: int) -> Table:
    """The best scores, reviewed or not, with the titled, confirmed and starting nodes, the front and references."""
    standings = run.standings
    best, ranks = standings.best(), {entry.id: rank for rank, entry in enumerate(standings.ranked(), 1)}
    front = {entry.id for entry in standings.front()} if run.info.rules.directions else set()
    kept = {*front, *run.comparisons, *(e.id for e in (best, standings.best_winner(), *standings.starts()) if e)}
    by_score = sorted([*standings.ranked(), *standings.awaiting_review()], key=standings.order)
    shown = [entry for place, entry in enumerate(by_score) if place < top or entry.id in kept]
    further = metric_names(run.info, shown)
    reviewers = list({reviewer: None for entry in shown for reviewer in entry.marks})
    measure, digits = fill(run.info.measure, 18), metric_digits(shown)
    titles = [one_line(name, width=18).plain for name in further]
    table = _table(
        "rank", "node", "name", "from", measure, "sd", *titles, "marks", "", right=("rank", "node", measure, *titles)
    )
    words = {_title(entry).plain for entry in shown if entry is not best}
    legend = ["sd: the spread between seeds."]
    legend += [f"marks: the reviews for {' / '.join(reviewers)}, out of 5."] if reviewers else []
    legend += [f"{word}: {meaning}." for word, meaning in _MEANINGS.items() if word in words]
    table.caption = plain("\n".join(legend), "dim")
    table.caption_justify = "left"
    for entry in shown:
        marks = "/".join(str(entry.marks.get(reviewer) or "-") for reviewer in reviewers)
        cells = (
            ranks.get(entry.id, "-"),
            entry.id,
            entry.name,
            _lineage(entry),
            number(entry.metric, digits),
            entry.spread,
        )
        cells += (*(short_number(entry.metrics.get(name)) for name in further), marks)
        table.add_row(
            *(one_line(cell, width=80) for cell in cells),
            (plain("best", "bold green") if entry is best else _title(entry)) + plain(", front" * (entry.id in front)),
        )
    for name, metric in run.references.items():
        table.add_row("", "", one_line(name), "reference", number(metric, digits), style="dim")
    if width < _ROOM_FOR_LINEAGE:
        del table.columns[3]
    return table


def side_by_side(result: SideBySide) -> Table:
    def interval(item: Difference | None) -> str:
        return f"{item.verdict} {item.difference:+.4g} ({item.low:+.4g} to {item.high:+.4g})" if item else ""

    measure, digits = fill(result.measure, 18), metric_digits(result.entrants)
    table = _table("from", "name", measure, "against the baseline", "against the first row", right=[measure])
    for column in table.columns[3:]:
        column.no_wrap = False
    for row in result.entrants:
        against = interval(row.against_baseline) or row.verdict, interval(row.against_leader)
        name = row.program.name + " (not reviewed)" * row.lacks_review
        table.add_row(*map(one_line, (row.source, name, number(row.metric, digits), *against)))
    return table


def left_out_of_cost(run: Run) -> str:
    """Empty if every paid call has reported its cost."""
    if not (count := run.store.count_holds()):
        return ""
    held = f" The cap counts ${dollars:.4f} for that, as the worst case." if (dollars := run.store.held()) else ""
    return f"The bill may be higher: no cost has come back for {count:,} call{'s' * (count > 1)}.{held}"


def cost_table(costs: Mapping[str, Cost]) -> Table:
    columns = ("calls", "tokens in", "tokens out", "dollars")
    table = _table("role", *columns, right=columns)
    for role, cost in {**costs, "all": Cost.total(costs.values())}.items():
        dollars = "unpriced" if cost.dollars is None else f"{cost.dollars:.4f}"
        table.add_row(plain(role), f"{cost.calls:,}", f"{cost.input_tokens:,}", f"{cost.output_tokens:,}", dollars)
    return table
