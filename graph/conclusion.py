"""What a run may claim, in words. Only a confirmed gain is called an improvement."""

from typing import TYPE_CHECKING

from ..knowledge import AblationResult, Comparison, Difference, Look

if TYPE_CHECKING:
    from .run import Run

_VERDICTS = {
    "improvement": "is a confirmed improvement on",
    "indistinguishable": "cannot be told from",
    "worse": "is worse than",
    "failed": "could not be compared, since a seed failed, with",
}
_ABLATED = {
    "improvement": "beats the baseline",
    "indistinguishable": "cannot be told from the baseline",
    "worse": "is worse than the baseline",
}


def conclusion(run: "Run") -> list[str]:
    standings, look = run.standings, run.confirmation
    baseline, winners = standings.best_start(), standings.winners(1)
    if not winners:
        return ["There is no winner."]
    if baseline is None:
        return ["No starting node is sound, so there is no baseline to improve on."]
    against = f"the best starting node ({baseline.id}, {baseline.name})"
    if standings.order(winners[0]) >= standings.order(baseline):
        return [f"No winner is ahead of {against}."]
    lines = []
    if look:
        lines.append(
            f"Confirmation on {len(look.seeds)} fresh seeds and the {look.split} split "
            f"(look {look.number}; {look.confidence:.1%} intervals):"
        )
        for comparison in look.comparisons:
            lines += sentences(comparison, against)
    if not _covers(look, winners[0].id):
        lines.append(f"Node {winners[0].id} is ahead of {against} in the search. That is not confirmed.")
    return lines


def _covers(look: Look | None, id: int) -> bool:
    return look is not None and any(comparison.node == id for comparison in look.comparisons)


def sentences(item: Comparison, against: str) -> list[str]:
    """What confirmation found for one node: its verdict, and then a line for each ablation."""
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
    elif contribution.verdict == "indistinguishable":
        claim = f"Its gain does not need {part}"
    else:
        effect = "contributes a further" if contribution.verdict == "improvement" else "makes it worse by"
        claim = f"Its gain does not need {part}, which {effect}{_interval(contribution, ' ')}"
    return f"{ablated} {_ABLATED[without.verdict]}{_interval(without)}. {claim}."


def _interval(item: Difference, lead: str = ": ") -> str:
    return "" if item.difference is None else f"{lead}{item.difference:+.4g} ({item.low:+.4g} to {item.high:+.4g})"
