import random
from statistics import fmean

import pytest
from simulated import noisy_search

from cliffguard.graph import Search
from cliffguard.graph.intervals import compare, confidence
from cliffguard.knowledge import Rules


def confirms(rng, gain, look):
    baseline = [rng.gauss(0, 1) for _ in range(6)]
    leaders = [[rng.gauss(-own, 1) for _ in baseline] for own in (gain, 0, 0)]
    verdicts = [compare(0, own, baseline, confidence(look, 3), Rules(direction="min")).verdict for own in leaders]
    return [verdict == "improvement" for verdict in verdicts]


def test_noise_is_rarely_confirmed_however_often_a_run_looks():
    rng = random.Random(0)
    assert fmean(any(any(confirms(rng, 0, look)) for look in range(1, 6)) for _ in range(2000)) <= 0.05


def test_a_gain_of_three_deviations_is_mostly_confirmed():
    rng = random.Random(0)
    assert fmean(confirms(rng, 3, 1)[0] for _ in range(1000)) >= 0.8


@pytest.mark.parametrize(("direction", "verdict"), [("min", "improvement"), ("max", "worse")])
def test_the_interval_is_students(direction, verdict):
    result = compare(0, [-11, -12, -13], [-1, -1, -1], 0.95, Rules(direction=direction))
    assert (result.verdict, result.difference) == (verdict, -11)
    assert result.high == pytest.approx(-11 + 4.3027 / 3**0.5, abs=1e-3)


def test_a_lucky_winner_is_not_called_an_improvement(tmp_path):
    run = noisy_search(tmp_path, seed=0, gain=0).run()
    assert {item.verdict for item in run.confirmation.comparisons} == {"indistinguishable"}
    assert "cannot be told from the best starting node" in run.conclusion[1]
    assert "improvement" not in " ".join(run.conclusion)


def test_a_gain_is_confirmed_on_fresh_seeds_and_each_look_counts(tmp_path):
    search = noisy_search(tmp_path, seed=2, gain=30)
    run, again = search.run(), {"task": search.settings.task_object}
    first = run.confirmation
    assert (first.number, first.split, first.comparisons[0].verdict) == (1, "test", "improvement")
    assert not set(first.seeds) & set(run.trials(0))
    assert list(run.store.trials(first.leaders[0], "test")) == first.seeds

    assert Search.resume(tmp_path, **again).run().confirmation == first
    for id in first.leaders:
        run.revoke(id, "A second look is wanted.")
    assert run.comparisons.keys().isdisjoint(first.leaders)
    second = Search.resume(tmp_path, nodes=30, **again).run().confirmation
    assert second.number == 2
    assert not set(second.seeds) & set(first.seeds)
    assert second.confidence == confidence(2, len(second.leaders)) > confidence(1, len(second.leaders))
