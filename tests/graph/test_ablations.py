import csv
import json
import random
from dataclasses import replace

import pytest
from model_server import ModelServer, program
from toy import OPERATORS, TASK, code, json_lines, search

from cliffguard.app.cli import main
from cliffguard.app.web.site import Site
from cliffguard.benchmarks import Ablation, Invalid, load_task
from cliffguard.graph import Search
from cliffguard.graph.conclusion import ablation_sentence
from cliffguard.graph.intervals import judge_ablation
from cliffguard.knowledge import Rules, Store

BASELINE = [2.0, 2.1, 1.9, 2.05, 1.95, 2.0]
NOISE = [0.01, -0.01, 0.02, -0.02, 0.0, 0.0]


def judged(own, ablated, direction="min"):
    own, ablated, baseline = ([x if direction == "min" else -x for x in row] for row in (own, ablated, BASELINE))
    rules = Rules(direction=direction)
    return judge_ablation("routing", "no routes", own=own, ablated=ablated, baseline=baseline, level=0.9, rules=rules)


def gaining(gain, noise=NOISE):
    return [base - gain + error for base, error in zip(BASELINE, noise, strict=True)]


@pytest.mark.parametrize(
    ("gain", "ablated_gain", "verdict", "ending"),
    [
        (0.3, 0.3, "not_needed", "beats the baseline: -0.3 (-0.3116 to -0.2884). Its gain does not need routing."),
        (0.3, 0.2, "not_needed", "does not need routing, which contributes a further -0.1 (-0.1 to -0.1)."),
        (0.2, 0.3, "not_needed", "does not need routing, which makes it worse by +0.1 (+0.1 to +0.1)."),
        (0.3, 0.0, "needed", "Its gain needs routing, which contributes -0.3 (-0.3 to -0.3)."),
        (0.0, -0.3, "not_shown", "the baseline: +0.3 (+0.2884 to +0.3116). Nothing shows that routing helps."),
    ],
)
def test_each_verdict_and_its_sentence(gain, ablated_gain, verdict, ending):
    result = judged(gaining(gain), gaining(ablated_gain))
    assert result.verdict == judged(gaining(gain), gaining(ablated_gain), "max").verdict == verdict
    assert ablation_sentence(result, 7).startswith("With no routes, node 7 ")
    assert ablation_sentence(result, 7).endswith(ending)


@pytest.mark.parametrize("rounding", [0, 1e-7, 1e-4])
@pytest.mark.parametrize("gain", [0.3, 0.01164])  # the second is confirmed by less than 1e-4
def test_a_steady_rounding_error_is_no_gain_from_routing(gain, rounding):
    result = judged(gaining(gain), gaining(gain - rounding))
    assert result.verdict == ("not_shown" if (gain, rounding) == (0.01164, 1e-4) else "not_needed")
    assert result.contribution.verdict == "indistinguishable"


def run_with(folder, ablated):
    def score(candidate):
        return candidate.call("value") + random.Random(f"{candidate.code}{candidate.seed}").gauss(0, 0.1)

    ablation = Ablation("its streams averaged", lambda candidate: ablated(candidate, score))
    task = replace(load_task(TASK), score=score, test_split=True, ablations={"routing": ablation})
    with ModelServer(lambda request: program(code(-5)) if request.role in OPERATORS else None) as server:
        return task, search(folder, server, task, nodes=1).run()


def test_every_view_says_whether_the_gain_needs_routing(tmp_path, capsys):
    folder = str(tmp_path / "run")
    _, run = run_with(folder, lambda candidate, score: score(candidate))
    sentence = run.conclusion[2]
    assert sentence.startswith("With its streams averaged, node 1 beats the baseline: -")
    assert sentence.endswith("Its gain does not need routing.")
    assert (run.references, list(run.store.trials(1, "test", "routing"))) == ({}, run.confirmation.seeds)

    site = Site(run, served=False)
    assert sentence in site.part("overview") and sentence in site.part("node/1")
    for arguments in ([], ["1"]):
        assert main(["show", folder, *arguments]) == 0
        assert sentence in " ".join(capsys.readouterr().out.split())
    assert main(["show", folder, "--json"]) == 0
    start, leader = (node["confirmation"] for node in json_lines(capsys.readouterr().out))
    assert (start, leader["verdict"], leader["ablations"][0]["verdict"]) == (None, "improvement", "not_needed")
    assert main(["export", folder, "1", "--out", str(tmp_path)]) == 0
    assert sentence in (tmp_path / "README.md").read_text()
    assert json.loads((tmp_path / "evidence.json").read_text())["confirmation"]["comparisons"] == [leader]
    assert main(["export", folder, "--out", str(tmp_path / "nodes.csv")]) == 0
    rows = csv.DictReader((tmp_path / "nodes.csv").read_text().splitlines())
    assert [row["ablation_routing"] for row in rows] == ["", "not_needed"]


def test_an_interrupted_confirmation_pays_for_no_ablation_twice(tmp_path):
    seeds = []
    task, run = run_with(tmp_path, lambda candidate, score: seeds.append(candidate.seed) or score(candidate) + 5)
    look = run.confirmation
    assert look.comparisons[0].ablations[0].verdict == "needed"
    Store(tmp_path).save_look(look.model_copy(update={"comparisons": []}))  # as if it was killed before its last write
    assert Search.resume(tmp_path, task=task).run().confirmation == look
    assert seeds == look.seeds


@pytest.mark.parametrize("error", [Invalid("The loss is NaN."), KeyError("a bug in the task")])
def test_a_failed_ablation_revokes_nothing_and_claims_nothing(tmp_path, error):
    def ablated(candidate, score):
        if candidate.seed % 2:
            raise error
        return score(candidate)

    _, run = run_with(tmp_path, ablated)
    assert (run.winners[0].id, run.comparisons[1].verdict) == (1, "improvement")
    assert run.conclusion[2].endswith("node 1 could not be scored, so nothing is known about routing.")
