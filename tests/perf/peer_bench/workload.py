"""What peers.py and racing.py share: the stream, the training, and the record of per-seed losses."""

import hashlib
import json
import os
from inspect import getsource
from pathlib import Path

from cliffguard.benchmarks import TaskOptions
from cliffguard.benchmarks.languages.python import fingerprint
from cliffguard.benchmarks.tasks.hyperconnection.cell_graph import mapping, models, module
from cliffguard.benchmarks.tasks.hyperconnection.task import experiment
from cliffguard.benchmarks.tasks.nanogpt.guest import jobs, model, trainer
from cliffguard.benchmarks.tasks.nanogpt.text import python_manual
from cliffguard.sandbox.hardware import usable_cores

from .stream import MAX_NODES, START, Item, make_stream

CACHE = Path.home() / ".cache" / "cliffguard-tests"
SEEDS = [0, 1, 2]  # those of a search with the default `seed`


def add_arguments(parser):
    parser.add_argument("--nodes", type=int, default=60, choices=range(1, MAX_NODES + 1), metavar="N")
    parser.add_argument("--stream", choices=["mixed", "valid"], default="mixed")
    parser.add_argument("--seed", type=int, default=0, help="draws the stream and the latencies, not the trainings")
    parser.add_argument("--data", type=Path, help="a text file (default: CLIFFGUARD_DATA, else Python's manual)")
    parser.add_argument("--steps", type=int, help="shortens each training, to try the script. Not for figures")
    parser.add_argument("--cache", type=Path, default=CACHE / "peers", help="the folder for results and losses")


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


class Record:
    """A JSON object in a file, saved at every change."""

    def __init__(self, path):
        self.path = path

    def read(self):
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def update(self, values):
        draft = self.path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(self.read() | values, indent=1))
        draft.replace(self.path)


class Workload:
    def __init__(self, args):
        self.cache = args.cache.resolve()
        self.cache.mkdir(parents=True, exist_ok=True)
        self.seed, self.cores = args.seed, usable_cores()
        self.stream = make_stream(args.stream, args.nodes, args.seed)
        self.items = {item.key: item for item in [Item("valid", START), *self.stream]}
        data = Path(args.data or os.environ.get("CLIFFGUARD_DATA") or self._manual()).expanduser().resolve()
        self.options = TaskOptions("quick", data, {"steps": args.steps} if args.steps else {})
        self.experiment = experiment(self.options)
        self.trainer = digest(
            [fingerprint(getsource(part)) for part in (mapping, module, models, jobs, model, trainer)]
        )
        # A program's key to its loss on each seed, under our trainer as it is now.
        self.losses = Record(self.cache / f"losses-{digest([self.experiment.identity, self.trainer])}.json")

    def _manual(self):
        path = self.cache / "python-manual.txt"
        path.write_text(python_manual(), encoding="utf-8")
        return path
