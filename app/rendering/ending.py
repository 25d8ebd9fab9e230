"""The last words about a run, for someone who reads nothing else: what was found, and what to try next."""

import math
import shlex

from ...agents.plugins import IN_MEMORY
from ...benchmarks import built_in_name
from ...graph import Run
from ...graph.intervals import ROUNDING
from ...knowledge import NodeSummary, Standings
from .stage import resume_command, stage
from .tables import metric_digits, number

_FEWEST_NODES = 12  # that a longer search is advised to have
_ON_FRESH_SEEDS = {
    "improvement": "The gain held on fresh seeds, so it is confirmed.",
    "indistinguishable": "On fresh seeds the two could not be told apart, so the lead may be luck.",
    "untested": "Their scores do not depend on the seed, so fresh seeds could not confirm the gain.",
}


def rejected(standings: Standings) -> list[NodeSummary]:
    stopped = ("invalid", "failed", "revoked")
    return [entry for entry in standings.entries if entry.status in stopped or standings.faulted_by_review(entry)]


def example_of_rejection(standings: Standings) -> NodeSummary | None:
    """The user's own program, if one was rejected. Otherwise the latest that has a program."""
    return max(rejected(standings), key=lambda e: (e.author == "user", e.stopped_by != "reply", e.id), default=None)


def result(run: Run) -> str:
    standings, info = run.standings, run.info
    best, baseline = standings.best(), standings.best_start()
    if best is None:
        return "No program has passed every gate and review, so there is no result."
    digits = metric_digits(filter(None, (best, baseline)))

    def named(entry: NodeSummary) -> str:
        return f"{entry.name} (node {entry.id}, {number(entry.metric, digits)})"

    if baseline is None:
        return f"The best program is {named(best)}. No starting program is left to compare it with."
    comparison = run.comparisons.get(best.id)
    has_gained = comparison and comparison.is_gain
    if not has_gained and math.isclose(standings.order(best), standings.order(baseline), rel_tol=ROUNDING):
        return f"No program was shown to beat the best starting program, {named(baseline)}."
    evidence = _ON_FRESH_SEEDS[comparison.verdict] if comparison else "That is not confirmed, and may be luck."
    is_in_doubt = info.trust != "sealed" or best.descended_from_revoked or (info.check and info.check.warnings())
    caution = " Read the cautions above before you rely on it." if is_in_doubt else ""
    return f"{named(best)} scored better than the best starting program, {named(baseline)}. {evidence}{caution}"


def rejections(standings: Standings) -> str:
    """Empty if there were none."""
    if not (example := example_of_rejection(standings)):
        return ""
    if example.stopped_by == "reply":
        check = ", as the model's reply held no usable program"
    elif example.stopped_by:
        check = f" by the gate `{example.stopped_by}`"
    else:
        check = " by its review" if standings.faulted_by_review(example) else ""
    named = f"{example.name} (node {example.id})"
    if (count := len(rejected(standings))) == 1:
        return f"{named} was rejected{check}."
    return f"{count:,} programs were rejected, among them {named}{check}."


def next_steps(run: Run) -> dict[str, str]:
    """Each purpose, with its command."""
    standings, settings, folder = run.standings, run.info.settings, shlex.quote(str(run.folder))
    steps = {"Look through every program": f"cliffguard view {folder}"}
    if example := example_of_rejection(standings):
        steps[f"Read why node {example.id} was rejected"] = f"cliffguard show {folder} {example.id}"
    if settings["task"] == IN_MEMORY or not (ending := run.ending):  # no command could launch it now
        return steps
    if command := stage(run).command:
        steps["Finish the run"] = command
    elif ending.reason == "nodes":
        proposals = sum(not entry.is_start for entry in standings.entries)
        steps["Search for longer"] = f"{resume_command(run.folder)} --nodes {max(_FEWEST_NODES, 2 * proposals)}"
    if not run.costs():
        steps["Let a language model write the programs"] = f"cliffguard run --from {folder} --model MODEL --max-cost 5"
    if built_in_name(settings["task"]):
        steps["Begin a task of your own"] = "cliffguard new my_task"
    return steps
