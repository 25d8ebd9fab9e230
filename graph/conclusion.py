"""What a run may claim, in words. Only a confirmed gain is called an improvement."""

from collections.abc import Sequence
from itertools import takewhile

from ..knowledge import AblationResult, Comparison, Difference, NodeSummary, RunInfo, Standings
from ..knowledge.records import trust_sentence

HOW_TO_CONFIRM = "To confirm gains, have the scorer draw its cases from `candidate.rng`."
HOW_TO_ADD_SEEDS = "If its score varies by chance, start a run with --seeds 3."
_VERDICTS = {
    "improvement": "is a confirmed improvement on",
    "indistinguishable": "cannot be told from",
    "worse": "is worse than",
}
_ABLATED = {
    "improvement": "beats the baseline",
    "indistinguishable": "cannot be told from the baseline",
    "untested": "scores the same on every seed",
    "worse": "is worse than the baseline",
}
_LISTED = 10


def conclusion(info: RunInfo, standings: Standings) -> list[str]:
    best, baseline = standings.best(), standings.best_start()
    holes = info.check.warnings() if info.check else []
    if best is None:
        return [
            "No node is sound and fully scored, so none is best.",
            *_open_work(standings),
            *holes,
            trust_sentence(info.trust),
        ]
    if baseline is None:
        claims = ["No starting node is sound, so there is no baseline to improve on."]
    else:
        claims = _claims(info, standings, best, baseline)
    return [
        *claims,
        *_choice(standings, best),
        *_front(info, standings),
        *_open_work(standings),
        *holes,
        trust_sentence(info.trust),
    ]


def _front(info: RunInfo, standings: Standings) -> list[str]:
    if not (names := info.rules.directions) or not (front := standings.front()):
        return []
    listed = ", ".join(str(entry.id) for entry in front[: 5 * _LISTED]) + ", ..." * (len(front) > 5 * _LISTED)
    return [f"On the Pareto front of {' and '.join([info.metric, *names])}, by the search's scores: node {listed}."]


def _claims(info: RunInfo, standings: Standings, best: NodeSummary, baseline: NodeSummary) -> list[str]:
    against, lines = f"the best starting node ({baseline.id}, {baseline.name})", []
    for look in standings.confirmations():
        lines.append(
            f"Confirmation on {len(look.seeds)} fresh seeds and the {look.split} split "
            f"(look {look.number}; {look.confidence:.1%} intervals):"
        )
        if look.outdone:
            lines.append(f"Of the starting nodes, node {baseline.id} did best on these seeds, so it is the baseline.")
        for comparison in look.comparisons:
            lines += sentences(comparison, against)
        for id, difference in look.rematches.items():
            if standings.entries[id].sound:
                lines.append(
                    f"For comparison, node {id} was measured on these seeds too: {difference:+.4g} "
                    f"against node {baseline.id}."
                )
    comparisons = standings.comparisons()
    if any(item.verdict == "untested" for item in comparisons.values()):
        lines.append(HOW_TO_CONFIRM)
    if best is baseline:
        return lines or [f"No sound node is ahead of {against}."]
    if best.id not in comparisons:
        lines.append(f"Node {best.id} is ahead of {against} in the search. That is not confirmed.")
        if not info.confirmable:
            lines.append(f"This task has one seed and no test split. {HOW_TO_ADD_SEEDS}")
        elif standings.looks and (problem := standings.looks[-1].problem):
            lines.append(
                f"Confirmation could not be finished, and a resume tries again, also with a mended task. {problem}"
            )
    return lines


def _choice(standings: Standings, best: NodeSummary) -> list[str]:
    comparisons, first = standings.comparisons(), next(standings.contenders())
    if standings.missing_rematch():
        why = "gains were found on different seeds, so the search's scores decide until a resume compares them"
    elif best.id in comparisons and comparisons[best.id].verdict == "improvement":
        why = "it has the largest confirmed gain"
    elif best is not first:
        why = "it gained the most on the fresh seeds"
    elif best is next(standings.ranked()):
        why = "no sound node has a better metric"
    else:
        why = "confirmation found those with a better metric worse or failing"
    lines = [f"Node {best.id} is the best: {why}."]
    if revoked := [entry for entry in standings.ancestors(best.id) if entry.status == "revoked"]:
        lines.append(f"It descends from what was revoked, and may have inherited the fault: {_listed(revoked)}.")
    if first is not best and first.id not in comparisons:
        lines.append(f"Node {first.id} is ahead of it in the search, and awaits confirmation, which a resume gives it.")
    elif first is not best and comparisons[first.id].verdict == "indistinguishable":
        lines.append(
            f"Node {first.id} is ahead of it in the search, with no confirmed gain. "
            "`cliffguard compare` measures the two side by side."
        )
    if not best.winner and not best.is_start:
        lines.append(f"It is no winner: {why_no_winner(standings, best)}.")
    if (winner := standings.best_winner()) and winner is not best:
        lines.append(f"The best winner is node {winner.id}.")
    return lines


def why_no_winner(standings: Standings, entry: NodeSummary) -> str:
    unmet = standings.unmet_thresholds(entry)
    if unmet and standings.may_win(entry):
        is_best = (best := standings.best()) and best.id == entry.id
        why = "is still to come, and a resume asks for it" if is_best else "was not needed so far"
        return f"its {unmet[0].reviewer} review {why}"
    for threshold in (threshold for threshold in unmet if threshold.reviewer in entry.marks):
        if (mark := entry.marks[threshold.reviewer]) is None:
            return f"its {threshold.reviewer} review could not be read"
        return f"its {threshold.reviewer} review is {mark} of 5, and a winner needs {threshold.score}"
    return "it is not ahead of the median of the sound nodes before it"


def _open_work(standings: Standings) -> list[str]:
    """The nodes whose standing is not settled, and what settles it."""
    kinds = {
        "Added, and not yet judged: {}. A live search or a resume takes it next.": [
            entry for entry in standings.entries if entry.is_added and entry.status == "pending"
        ],
        "Unreviewed, since no reply of a reviewer could be read: {}. A resume asks again.": standings.unreviewed(),
        "Ahead of every sound node, but not yet reviewed: {}. A resume reviews them.": _ahead_unreviewed(standings),
        "Unexamined since an ancestor was revoked: {}. An audit puts them through the gates.": [
            entry for entry in standings.entries if entry.unexamined
        ],
        "Raced out by a node that has lost its standing: {}. A resume finishes those that could lead.": (
            standings.raced_out_in_vain()
        ),
    }
    return [text.format(_listed(entries)) for text, entries in kinds.items() if entries]


def _ahead_unreviewed(standings: Standings) -> list[NodeSummary]:
    leader = next(standings.contenders(), None)
    return list(takewhile(lambda e: not leader or standings.order(e) < standings.order(leader), standings.hopefuls()))


def _listed(entries: Sequence[NodeSummary]) -> str:
    names = [f"node {e.id}" + ("" if e.metric is None else f" ({e.metric:#.6g})") for e in entries[:_LISTED]]
    return ", ".join(names) + (f" and {len(entries) - _LISTED:,} more" if len(entries) > _LISTED else "")


def sentences(item: Comparison, against: str) -> list[str]:
    """What confirmation found for one node: its verdict, and then a line for each ablation."""
    if item.verdict == "failed":
        verdict = f"Node {item.node} failed on a fresh seed. {item.reason}".strip()
    elif item.verdict == "untested":
        verdict = f"Node {item.node} and {against} each score the same on every seed, so fresh seeds confirm nothing."
    else:
        verdict = f"Node {item.node} {_VERDICTS[item.verdict]} {against}{_interval(item)}."
    return [verdict, *(ablation_sentence(result, item.node) for result in item.ablations)]


def ablation_sentence(result: AblationResult, node: int) -> str:
    part, ablated = result.name, f"With {result.description}, node {node}"
    without, contribution = result.without, result.contribution
    if without is None or contribution is None:
        return f"{ablated} could not be scored, so nothing is known about {part}."
    if result.verdict == "not_shown":
        claim = f"Nothing shows that {part} helps"
    elif result.verdict == "needed":
        claim = f"Its gain needs {part}, which contributes{_interval(contribution, ' ')}"
    elif contribution.verdict in ("indistinguishable", "untested"):
        # Beside a weak baseline, a mechanism's share of the gain is small even if it gives the whole lead over others.
        size = _interval(contribution, ", which contributes ") if result.diff else ""
        claim = f"Its gain does not need {part}{size}"
    else:
        effect = "contributes a further" if contribution.verdict == "improvement" else "makes it worse by"
        claim = f"Its gain does not need {part}, which {effect}{_interval(contribution, ' ')}"
    return f"{ablated} {_ABLATED[without.verdict]}{_interval(without)}. {claim}."


def _interval(item: Difference, lead: str = ": ") -> str:
    if item.difference is None or item.verdict == "untested":
        return ""
    return f"{lead}{item.difference:+.4g} ({item.low:+.4g} to {item.high:+.4g})"
