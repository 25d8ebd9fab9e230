"""What an arm really did, checked against the stream's labels. An arm with `problems` enters no ratio."""

import json
from collections import Counter
from contextlib import closing
from statistics import fmean

from cliffguard.graph import Run

from .arms import evaluations
from .stream import key
from .workload import SEEDS


def peer_account(workload, folder):
    records = evaluations(folder)
    problems = _coverage(workload, [record["code"] for record in records])
    for record in records:
        item = workload.items.get(key(record["code"]))
        if item and (item.valid if record["error"] else item.label == "crash"):
            problems.append(f"{item.program.name} is labelled {item.label}: {record['error'] or 'it did not crash'}")
    best = key((folder / "best.py").read_text())
    return {
        "evaluated": len(records) - 1,  # the starting program is no candidate
        "trainings": sum(len(record["training_cpu_s"]) for record in records),
        **_best(workload, best, _losses(records)[best]),
        "problems": problems,
    }


def valid_losses(workload, folder):
    """Each seed's loss, for the valid programs that a peer's evaluator finished."""
    valid = {digest for digest, item in workload.items.items() if item.label == "valid"}
    return {digest: losses for digest, losses in _losses(evaluations(folder)).items() if digest in valid}


def our_account(workload, folder, wall):
    with closing(Run(folder / "run")) as run:
        nodes = run.nodes
        trials = {node.id: run.trials(node.id) for node in nodes}
        best = run.best
    problems = _coverage(workload, [node.code_content for node in nodes])
    avoided = Counter(gates=0, duplicate_check=0, racing=0)
    for node in nodes:
        item = workload.items.get(key(node.code_content))
        if item and item.valid == (node.status in ("invalid", "failed")):
            problems.append(f"{item.program.name} is labelled {item.label}, but is {node.status}. {node.reason}")
        if item and item.label != "crash":  # a crash costs a peer no training either
            lever = {"duplicate": "duplicate_check", "raced_out": "racing"}.get(node.status, "gates")
            avoided[lever] += len(SEEDS) - len(trials[node.id])
    statuses = Counter(node.status for node in nodes if not node.is_start)
    copies = sum(item.label == "copy" for item in workload.stream)
    if statuses["duplicate"] > copies:
        problems.append(f"{statuses['duplicate']} duplicates is more than the stream has copies.")
    training = sum(outcome.seconds for outcomes in trials.values() for outcome in outcomes.values())
    gating = json.loads((folder / "gate_seconds.json").read_text())
    return {
        "evaluated": statuses.total() - statuses["pending"],
        "trainings": sum(map(len, trials.values())),
        **_best(workload, key(best.code_content), best.scores),
        "statuses": statuses,
        "copies_missed": copies - statuses["duplicate"],
        "trainings_avoided": avoided,
        "slot_utilisation": round((training + gating) / (workload.cores * wall), 3),
        "gates_share_of_slot_time": round(gating / (training + gating), 3),
        "problems": problems,
    }


def _losses(records):
    return {key(record["code"]): record["losses"] for record in records if not record["error"]}


def _coverage(workload, codes):
    seen, wanted = Counter(map(key, codes)), Counter(workload.items.keys())
    missed, extra = (wanted - seen).total(), (seen - wanted).total()
    return [f"{missed} of the programs went unevaluated, and {extra} evaluations were extra."] * bool(missed or extra)


def _best(workload, digest, losses):
    item = workload.items[digest]
    return {"best": item.program.name, "best_loss": round(fmean(losses), 4), "best_is_valid": item.valid}
