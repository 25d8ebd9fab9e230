"""Cliffguard, OpenEvolve and ShinkaEvolve search one replayed stream of hyper-connections. Linux only.

    python tests/perf/peers.py --nodes 60 [--stream valid] [--data FILE] [--arms cliffguard openevolve-same]

A mixed stream is 70% valid, 10% crashes, 10% leaks and 10% renamed copies. A peer runs twice: with a plain fp32 eager
trainer, and with ours. A ratio is the wall time of the faster peer that has run, over ours.
Each arm is saved as it ends, so arms run at different times combine. `--arms` alone prints what is saved.

The same for every arm: the stream and its order; each proposal's latency (log-normal, sigma 0.5, with a median of half
the CPU time of one plain seed of mHC-lite); the text, model, batches, three seeds and validation windows of the `quick`
preset; one starting program, mHC-lite; the cores, with one thread a job. The clock runs from launch to exit.

Against us: the preflight, both reviewers and the pair selector have that latency too, and we pay for the local sandbox,
the gates, sealed scoring and embeddings. Left out, as the peers do none of it: our other two starting programs, the
reference line and the final confirmation (`confirm_leaders=0`). The reviewers approve all, so only gates reject.

For the peers: 1.5 jobs a core, so that no core waits for the model; no retries, embeddings or model judges; the text
comes encoded. OpenEvolve reuses its workers. ShinkaEvolve cannot, but its own cap on concurrency is lifted.
Their evaluator is one stage, as it would be without this project: it has no cascade, duplicate check or racing.

`pace_us` is the mean time of a fixed computation, sampled during the arm. No ratio is corrected by it. Where it differs
between two arms, the machine was faster for one of them.

The last line is JSON. The status is 1 if an arm's verdicts or evaluations did not match the stream.
"""

import argparse
import json
import shutil
import sys
import time
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[1]))
from peer_bench import accounts, arms
from peer_bench.workload import Record, Workload, add_arguments, digest

PEERS, TRAINERS = ("openevolve", "shinka"), ("same", "plain")
ARMS = ["cliffguard", *(f"{peer}-{trainer}" for trainer in TRAINERS for peer in PEERS)]


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def median_latency(workload, results, folder):
    if "latency_s" not in results.read():
        results.update({"latency_s": round(arms.calibrate(workload, fresh(folder / "calibration")) / 2, 3)})
    return results.read()["latency_s"]


def measure(arm, workload, latency, folder):
    result = arms.run_arm(arm, workload, latency, fresh(folder))
    result["cores_busy"] = round(result["cpu_s"] / result["wall_s"], 2)
    if arm == "cliffguard":
        result |= accounts.our_account(workload, folder, result["wall_s"])
    else:
        result |= accounts.peer_account(workload, folder)
    if arm.endswith("-same"):
        workload.losses.update(accounts.valid_losses(workload, folder))  # for racing.py
    if result["proposals"] != len(workload.stream):
        result["problems"].append(f"It asked for {result['proposals']} proposals.")
    return result | {"trainer": workload.trainer, "at": time.strftime("%F %T")}


def ratio(saved, trainer):
    names = ["cliffguard", *(name for peer in PEERS if (name := f"{peer}-{trainer}") in saved)]
    if len(names) < 2 or any(name not in saved or saved[name]["problems"] for name in names):
        return None
    ours, *peers = (saved[name] for name in names)
    if trainer == "same" and any(peer["trainer"] != ours["trainer"] for peer in peers):
        print("The trainer's code changed between arms. Run cliffguard and the -same arms again.")
        return None
    return round(min(peer["wall_s"] for peer in peers) / ours["wall_s"], 2)


def print_table(saved):
    columns = ["wall_s", "cpu_s", "pace_us", "model_calls", "evaluated", "trainings", "best_loss", "best_is_valid"]
    print(" " * 16, *columns, sep="  ")
    for arm, result in saved.items():
        print(arm.ljust(16), *(str(result[column]).rjust(len(column)) for column in columns), sep="  ")
        for problem in result["problems"]:
            print(f"  PROBLEM: {problem}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_arguments(parser)
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=ARMS, help="those to run now (default: all)")
    args = parser.parse_args()
    workload = Workload(args)
    setting = [workload.experiment.identity, list(workload.items), workload.seed, workload.cores, arms.PEERS]
    folder = workload.cache / f"{args.stream}-{args.nodes}-{digest(setting)}"
    folder.mkdir(exist_ok=True)
    results = Record(folder / "results.json")
    print(f"Results and logs are in {folder}", flush=True)
    for arm in args.arms:
        result = measure(arm, workload, median_latency(workload, results, folder), folder / arm)
        results.update({arm: result})
        print(f"{arm}: {result['wall_s']} s", flush=True)

    everything = results.read()
    saved = {arm: everything[arm] for arm in ARMS if arm in everything}
    print_table(saved)
    plain, same = ratio(saved, "plain"), ratio(saved, "same")
    training = workload.experiment.training
    summary = {
        "plain_trainer_ratio": plain,
        "same_trainer_ratio": same,
        "trainer_share": round(plain / same, 2) if plain and same else None,  # the factor that the trainer adds
        **{name: getattr(args, name) for name in ("nodes", "stream", "seed")},
        "text": workload.experiment.text.name,
        "steps": training.steps,
        "precision": training.precision,
        "cores": workload.cores,
        "peers": arms.PEERS,
        "latency_s": everything.get("latency_s"),
        "arms": saved,
    }
    print(json.dumps(summary))
    return any(result["problems"] for result in saved.values())


if __name__ == "__main__":
    sys.exit(main())
