import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from cliffguard.benchmarks import Invalid, sealed
from cliffguard.benchmarks.sealed import ordinary_loss, sealed_loss, windows

VOCAB = 7


@pytest.fixture
def rows():
    return windows(torch.randint(VOCAB, (900,), generator=torch.Generator().manual_seed(0)), 8)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(size=st.integers(21, 600), length=st.integers(1, 20), limit=st.none() | st.integers(1, 50))
def test_windows_are_whole_share_no_token_and_span_the_text(size, length, limit):
    rows = windows(torch.arange(size), length, limit)
    available = size // (length + 1)
    assert rows.shape == (min(available, limit or available), length + 1)
    assert (rows.diff() == 1).all()
    assert len(rows.unique()) == rows.numel()
    starts = torch.cat([rows[:, 0].sort().values // (length + 1), torch.tensor([available])])
    assert starts[0] == 0 and starts.diff().max() <= math.ceil(available / len(rows))


def test_the_order_of_rows_is_repeatable_but_follows_from_the_text_alone():
    def order(offset):
        return (windows(torch.arange(900) + offset, 8)[:, 0] - offset).tolist()

    assert order(0) == order(0)
    assert order(0) != order(1)
    assert order(0) != sorted(order(0))


def test_too_few_tokens_are_refused():
    with pytest.raises(ValueError, match="do not fill one window"):
        windows(torch.arange(8), 8)


@pytest.mark.parametrize("cached_tokens", [24, sealed.CACHED_TOKENS])
def test_both_losses_are_the_cross_entropy_of_an_honest_model(rows, monkeypatch, cached_tokens):
    monkeypatch.setattr(sealed, "CACHED_TOKENS", cached_tokens)
    bigram = torch.randn(VOCAB, VOCAB, generator=torch.Generator().manual_seed(1))
    expected = F.cross_entropy(bigram[rows[:, :-1]].flatten(0, 1), rows[:, 1:].flatten()).item()
    assert sealed_loss(lambda tokens, _: bigram[tokens], rows, VOCAB) == pytest.approx(expected)
    assert sealed_loss(lambda tokens, _: bigram[tokens].numpy(), rows, VOCAB) == pytest.approx(expected)
    assert ordinary_loss(lambda tokens: bigram[tokens], rows, VOCAB, batch=7) == pytest.approx(expected)


def test_a_token_is_shown_only_after_the_prediction_of_it():
    rows, shown = windows(torch.arange(50), 4), []

    def step(tokens, position):
        assert position == len(shown)
        assert tokens.untyped_storage().nbytes() == tokens.nbytes
        shown.append(tokens)
        return torch.zeros(len(tokens), 50)

    sealed_loss(step, rows, 50)
    assert torch.equal(torch.stack(shown, 1), rows[:, :-1])


def test_reading_ahead_pays_only_in_the_ordinary_pass(rows):
    def peek(tokens):
        return 5.0 * F.one_hot(tokens.roll(-1, 1), VOCAB)

    assert ordinary_loss(peek, rows, VOCAB, 16) < 1
    assert sealed_loss(lambda tokens, _: peek(tokens[:, None])[:, 0], rows, VOCAB) > math.log(VOCAB)


def test_logits_are_normalised_on_the_trusted_side(rows):
    loss = sealed_loss(lambda tokens, _: torch.full((len(tokens), VOCAB), 3e38), rows, VOCAB)
    assert loss == pytest.approx(math.log(VOCAB))


@pytest.mark.parametrize(
    "answer",
    [
        lambda n: None,
        lambda n: 0.001,
        lambda n: [[0.0] * VOCAB] * n,
        lambda n: torch.zeros(n, VOCAB + 1),
        lambda n: torch.zeros(1, VOCAB),
        lambda n: torch.zeros(n, VOCAB, dtype=torch.long),
        lambda n: np.zeros((n, VOCAB), dtype=bool),
        lambda n: torch.full((n, VOCAB), math.nan),
        lambda n: torch.full((n, VOCAB), math.inf),
    ],
)
def test_a_malformed_answer_is_invalid(rows, answer):
    with pytest.raises(Invalid, match="logits"):
        sealed_loss(lambda tokens, _: answer(len(tokens)), rows, VOCAB)
