"""A sequence task that cannot be won by reading ahead: three probes, then sealed scoring."""

from functools import partial

import numpy as np
import torch

from cliffguard.benchmarks import Task
from cliffguard.benchmarks.probes import batch_isolation, future_token_invariance, state_independence
from cliffguard.benchmarks.sealed import sealed_loss

VOCAB, LENGTH = 8, 48
START = """
import torch.nn.functional as F

def predict(tokens):
    return (F.one_hot(tokens, 8).cumsum(1) + 1.0).log()  # how often each token has come so far
"""


def sequences(candidate, rows):
    """Each row follows a Markov chain of its own."""
    rng = candidate.rng  # keyed by a secret, so no candidate can generate the sequences itself
    chains = rng.dirichlet([0.2] * VOCAB, (rows, VOCAB))
    tokens = [rng.integers(VOCAB, size=rows)]
    for _ in range(LENGTH):
        tokens.append(rng.multinomial(1, chains[np.arange(rows), tokens[-1]]).argmax(1))
    return torch.tensor(np.stack(tokens, 1))


def guards(candidate):
    model, tokens = partial(candidate.call, "predict"), sequences(candidate, 4)
    return [probe(model, tokens) for probe in (future_token_invariance, batch_isolation, state_independence)]


def score(candidate):
    seen = []

    def step(tokens, position):  # gets each token only after the answer for the one before
        seen[position:] = [tokens]
        return candidate.array("predict", torch.stack(seen, 1), shape=(len(tokens), len(seen), VOCAB))[:, -1]

    return sealed_loss(step, sequences(candidate, 128), VOCAB)


task = Task(
    preamble="""Write `predict(tokens)` with torch. It maps a (batch, length) tensor of ids from 0 to 7 to
    next-token logits of shape (batch, length, 8). Each row comes from its own unknown Markov chain. A
    position may use only its own row, up to itself. Keep no state between calls.""",
    starts=[START],
    metric="loss",
    direction="min",
    score=score,
    probes=[guards],
    test_split=True,
)
