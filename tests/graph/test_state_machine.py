"""Random histories of a run. After each step, every place that names the best node agrees with the stored records."""

import json
import random
import shutil
import sqlite3
from contextlib import closing, suppress
from itertools import islice
from types import SimpleNamespace

import pytest
from toy import TESTS, cliffguard, json_lines

from cliffguard.app.cli import main
from cliffguard.benchmarks import InputError, TaskError
from cliffguard.graph import Run, RunError, Search

FAULTS = ["misspelt probe", "scorer", "test split", "correctness", "novelty"]


def records(folder, table):
    with closing(sqlite3.connect(folder / "run.sqlite")) as db:
        rows = db.execute(f"SELECT record FROM {table} ORDER BY rowid")
        return [json.loads(record, object_hook=lambda fields: SimpleNamespace(**fields)) for (record,) in rows]


def recomputed_best(folder):
    """The rule of docs/winners.md, from the tables alone."""
    decisions, looks, tainted, sound = records(folder, "decisions"), records(folder, "looks"), set(), []
    for node in records(folder, "entries"):
        own = [decision for decision in decisions if decision.node == node.id]

        def last(*actions, own=own):
            return next((d.action for d in reversed(own) if d.action in actions), None)

        by_hand = last("revoke", "restore", own=[d for d in own if not d.findings]) == "revoke"
        by_gate = last("revoke", "restore", "acquit", own=[d for d in own if d.findings or d.action != "revoke"])
        revoked, heir = by_hand or by_gate == "revoke", bool(tainted & set(node.parents))
        if revoked or heir:
            tainted.add(node.id)
        unexamined = heir and last("doubt", "pass", "acquit", "restore") == "doubt"
        scored = node.status == "scored" or (node.status == "held" and last("approve", "hold") == "approve")
        reviewed = node.id == 0 or (getattr(node.marks, "correctness", 0) or 0) >= 4
        if scored and reviewed and not revoked and not unexamined:
            sound.append(node)
    ids = {node.id for node in sound}
    results = [c for look in looks for c in look.comparisons if c.node in ids and not c.revoked]
    results = [result for result in results if 0 in ids or result.verdict == "failed"]
    if gains := [result for result in results if result.verdict == "improvement"]:
        return largest_gain(looks, gains, {node.id: node.metric for node in sound})
    out = {result.node for result in results if result.verdict in ("worse", "failed")}
    return min(((node.metric, node.id) for node in sound if node.id not in out), default=(0, None))[1]


def largest_gain(looks, gains, metrics):
    """Gains are ranked on one look's seeds. If the best so far lacks those, the search's metric decides."""
    best = None
    for look in looks:
        if own := [(result.difference, result.node) for result in look.comparisons if result in gains]:
            difference, node = min(own)
            if (rematch := getattr(look.rematches, str(best), None)) is not None:
                best = node if difference < rematch else best
            else:
                best = node if best is None or metrics[node] < metrics[best] else best
    return best


class History:
    def __init__(self, folder, seed):
        self.rng, self.folder, self.nodes = random.Random(seed), folder / "run", 6
        self.world, self.world_file = {"seed": seed, "banned": [], "fault": "", "kill_at": 0}, folder / ".world.json"
        self.change()
        file = shutil.copy(TESTS / "data" / "accident_task.py", folder)
        classes = {"proposer": "Numbered", "correctness": "Correctness", "novelty": "Novelty"}
        roles = {name: {"use": f"{file}:{kind}"} for name, kind in classes.items()}
        roles |= {"correction": False, "crossover": False}
        settings = {"roles": roles, "sandbox": "local", "slots": 1, "workers": 1, "patience": 1000}
        Search(file, out=self.folder, nodes=self.nodes, **settings).run().close()
        self.run = Run(self.folder)

    def change(self, **facts):
        self.world |= facts
        self.world_file.write_text(json.dumps(self.world))

    def pick(self, *statuses):
        ids = [entry.id for entry in self.run.standings.entries if entry.status in statuses]
        best = self.run.best
        return best.id if best and best.id in ids and self.rng.random() < 0.5 else self.rng.choice(ids or [0])

    def extend(self):
        self.nodes += self.rng.randint(1, 5)
        self.resume()

    def resume(self):
        Search.resume(self.folder, nodes=self.nodes, racing=self.rng.random() < 0.8).run().close()

    def interrupt(self):
        self.nodes += 3
        with closing(Search.resume(self.folder, nodes=self.nodes).stream()) as events:
            list(islice(events, self.rng.randint(1, 20)))

    def kill(self):
        self.nodes += 3
        self.change(kill_at=self.rng.randint(1, 12))
        cliffguard("resume", self.folder, "--nodes", self.nodes)
        self.change(kill_at=0)

    def ban_or_unban(self):
        self.change(banned=self.rng.choice([[], [self.pick("scored", "held", "raced_out") or 1]]))
        self.audit()

    def audit(self):
        self.run.audit(train=self.rng.random() < 0.3)

    def approve(self):
        self.run.approve(self.pick("held", "revoked"))

    def revoke(self):
        self.run.revoke(self.pick("scored", "held", "raced_out"), "By hand.")

    def undo(self):
        self.run.undo(self.rng.choice([0, *self.run.standings.decisions, self.pick("invalid")]))

    def step(self):
        actions = [self.extend, self.resume, self.interrupt, self.ban_or_unban, self.audit, self.approve, self.revoke]
        action = self.rng.choice([*actions, self.undo] * 3 + [self.kill])
        fault = self.rng.choice(FAULTS) if self.rng.random() < 0.35 else ""
        self.change(fault=fault)
        refusals = (InputError,) if action in (self.approve, self.revoke, self.undo) else ()
        with suppress(*refusals, *((RunError, TaskError) if fault else ())):
            action()
        self.change(fault="")


def assert_agreement(history, capsys):
    folder, run = history.folder, history.run
    best, file = recomputed_best(folder), folder / "best.py"
    assert (run.best and run.best.id) == best
    assert (file.read_text() if file.exists() else None) == (None if best is None else f"number = {best}")
    assert ("none is best" if best is None else f"Node {best} is the best") in " ".join(run.conclusion)
    assert main(["show", str(folder), "--json"]) == 0
    assert [node["id"] for node in json_lines(capsys.readouterr().out) if node["best"]] == [best] * (best is not None)
    assert main(["show", str(folder)]) == 0
    assert (f"Best code (node {best}): {file}" in capsys.readouterr().out) == (best is not None)


@pytest.mark.parametrize("seed", range(4))
def test_the_best_node_follows_from_the_store_and_the_run_can_always_end(tmp_path, capsys, seed):
    history = History(tmp_path, seed)
    for _ in range(25):
        history.step()
        assert_agreement(history, capsys)
    history.resume()
    assert_agreement(history, capsys)
    nodes = history.run.nodes
    assert len(nodes) == history.nodes + 1
    assert not [n for n in nodes if n.status == "pending" or n.unexamined or (n.unreviewed and n.metric is not None)]
