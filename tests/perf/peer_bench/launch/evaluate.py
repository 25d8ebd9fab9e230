"""The peers' evaluator, in their venv: three seeds in one process, with no gate, no sandbox and no sealed scoring.

OpenEvolve imports `evaluate`, and ShinkaEvolve runs the file. Each evaluation leaves a record, for the report.
"""

import argparse
import json
import math
import os
import statistics
import sys
import time
import traceback
import uuid
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
import torch.nn.functional as F

from cliffguard.benchmarks.tasks.hyperconnection.cell_graph import models, module
from cliffguard.benchmarks.tasks.hyperconnection.guest import host, tracer
from cliffguard.benchmarks.tasks.nanogpt.guest import jobs, trainer
from cliffguard.benchmarks.tasks.nanogpt.guest.model import GPT

FOLDER = Path(os.environ["ARM_FOLDER"])
SPEC = json.loads((FOLDER / "spec.json").read_text())
TRAINING, VOCAB = SPEC["training"], SPEC["vocab"]
TOKENS = {name: torch.from_numpy(array) for name, array in np.load(FOLDER / "tokens.npz").items()}
FAILED = -100.0


def plain(seed):
    """nanoGPT's loop in fp32 with PyTorch's default AdamW. It has our model, batches and schedule."""
    model = GPT(TRAINING, VOCAB, seed, host.connector(TRAINING["dim"]), host.STREAMS)
    data, length = TOKENS["train"], TRAINING["length"]
    groups = [
        {"params": [p for p in model.parameters() if p.ndim >= 2], "weight_decay": TRAINING["weight_decay"]},
        {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=TRAINING["lr"], betas=(TRAINING["beta1"], TRAINING["beta2"]))
    generator = torch.Generator().manual_seed(seed)
    for step in range(TRAINING["steps"]):
        starts = torch.randint(len(data) - length, (TRAINING["batch"],), generator=generator).tolist()
        rows = torch.stack([data[start : start + length + 1] for start in starts]).long()
        loss = cross_entropy(model, rows)
        if not math.isfinite(loss.item()):
            raise ArithmeticError("Training diverged.")
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), TRAINING["clip"])
        for group in optimizer.param_groups:
            group["lr"] = TRAINING["lr"] * trainer.lr_factor(step, TRAINING)
        optimizer.step()
    return model.eval()


def same(seed, source):
    """The functions that run in our sandbox."""
    losses = jobs.train(f"{models.__name__}:routed", [source], TRAINING, VOCAB, seed, "cpu", TOKENS["train"])
    if not losses.isfinite().all():
        raise ArithmeticError("Training diverged.")
    return jobs._loaded["model"]


def translation():
    traced = tracer.trace(TRAINING, "cpu")
    reply = module.translate(traced, len(traced), TRAINING["dim"], TRAINING["precision"] == "bf16")
    if "source" not in reply:
        raise ValueError(reply["message"])
    return reply["source"]


def cross_entropy(model, rows):
    return F.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())


@torch.no_grad()
def validation_loss(model):
    windows = TOKENS["windows"]
    total = sum(cross_entropy(model, rows).item() * len(rows) for rows in windows.split(TRAINING["batch"]))
    if not math.isfinite(total):
        raise ArithmeticError("The validation loss is not finite.")
    return total / len(windows)


def evaluate(program_path):
    record = {"code": Path(program_path).read_text(), "losses": [], "training_cpu_s": [], "error": None}
    try:
        sys.modules["candidate"] = candidate = ModuleType("candidate")
        exec(compile(record["code"], program_path, "exec"), vars(candidate))  # TorchScript reads the file
        train = plain if SPEC["trainer"] == "plain" else partial(same, source=translation())
        for seed in SPEC["seeds"]:
            started = time.process_time()
            model = train(seed)
            record["training_cpu_s"].append(time.process_time() - started)
            record["losses"].append(validation_loss(model))
    except Exception:  # the report checks each failure against the stream's labels
        record["error"] = traceback.format_exc(limit=-2)
    (FOLDER / "evaluations" / f"{uuid.uuid4().hex}.json").write_text(json.dumps(record))
    return {"combined_score": FAILED if record["error"] else -statistics.fmean(record["losses"])}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--program_path", type=Path)
    parser.add_argument("--results_dir", type=Path)
    args = parser.parse_args()
    metrics = evaluate(args.program_path)
    args.results_dir.mkdir(parents=True, exist_ok=True)
    (args.results_dir / "metrics.json").write_text(json.dumps({**metrics, "public": {}, "private": {}}))
    (args.results_dir / "correct.json").write_text(json.dumps({"correct": metrics["combined_score"] != FAILED}))


if __name__ == "__main__":
    main()
