"""Replays scores through the search's own standings and racing rule, one node at a time. Reviewers approve all."""

from statistics import fmean

import numpy as np

from cliffguard.graph.racing import SPOT_CHECK_EVERY, is_behind, lag
from cliffguard.knowledge import START, NodeSummary, Rules, Standings

NODES, SEEDS = 30, 5
SCALES = np.array([1, 1, 3, 10, 30])
# Each takes a generator and the nodes' worths, and gives every node's score on every seed.
NOISES = {
    "normal": lambda rng, worths: worths + rng.normal(size=(NODES, SEEDS)),
    "heavy tails": lambda rng, worths: worths + rng.standard_t(2, size=(NODES, SEEDS)),
    "unequal scales": lambda rng, worths: (worths + rng.normal(size=(NODES, SEEDS))) * SCALES,
}


def race(stream):
    """From each node's loss on every seed, the start's first: the gap to the true best, and the share saved."""
    standings = Standings(Rules(direction="min"))

    def measure(id, done, final):
        losses = stream[id]
        stops = (
            n for n in range(done, len(losses)) if id % SPOT_CHECK_EVERY and is_behind(standings, losses[:n], final)
        )
        scores = losses[: next(stops, len(losses))]
        verdict = {"status": "scored", "metric": fmean(scores)} if scores == losses else {"status": "raced_out"}
        standings.put(NodeSummary(id=id, operator="proposer" if id else START, scores=scores, **verdict))
        return len(scores) - done

    for id in range(len(stream)):
        measure(id, 1, final=False)
    progress = True
    while progress:
        raced_out = [entry for entry in standings.entries if entry.status == "raced_out"]
        raced_out.sort(key=lambda entry: lag(standings, entry.scores))
        progress = sum(measure(entry.id, len(entry.scores), final=True) for entry in raced_out)
    paid = sum(len(entry.scores) for entry in standings.entries)
    return standings.best().metric - min(map(fmean, stream)), 1 - paid / sum(map(len, stream))


def summary(streams):
    gaps, savings = zip(*map(race, streams), strict=True)
    return {"best_lost": fmean(gap > 0 for gap in gaps), "saved": fmean(savings), "largest_gap": max(gaps)}


def simulated(noise, spread, count, seed):
    """`spread` is the standard deviation of the nodes' worths, in units of the noise."""
    rng = np.random.default_rng(seed)
    return [NOISES[noise](rng, spread * rng.normal(size=(NODES, 1))).tolist() for _ in range(count)]


def shuffled(losses, count, seed):
    """The seeds too, or a best node with a lucky first seed would be safe in every stream. The first node stays."""
    rng, table = np.random.default_rng(seed), np.array(losses)
    return [rng.permutation([table[0], *rng.permutation(table[1:])], axis=1).tolist() for _ in range(count)]
