"""One node as a folder: its code, its evidence, and the config that reproduces its score."""

import json
import re
from dataclasses import asdict
from typing import Any

import tomli_w

from ...agents.plugins import IN_MEMORY
from ...agents.prompting import finding_text
from ...benchmarks import InputError
from ...graph import Run
from ...knowledge import Node, RunInfo
from ...knowledge.node import INTERNAL
from .tables import entry_line, number
from .terminal import harmless

FILE_NAMES = ("candidate.py", "module.py", "reproduce.toml", "evidence.json", "README.md")
CODE, MODULE, CONFIG, EVIDENCE, README = FILE_NAMES
COMMAND = f"cliffguard audit {CODE} --train --config {CONFIG}"
_ABOUT_THE_SECRET = (
    "Whatever the task draws from `candidate.rng` is keyed by a secret of the user who ran the search, which is not in "
    "this folder. That user gets the same draws again. Anyone else gets other draws, and so a score that agrees only "
    "within the noise between seeds."
)


def node_files(run: Run, id: int) -> dict[str, str]:
    node, info = run.node(id), run.info
    if not node.code_content:
        raise InputError(f"Node {id} has no code to export: it is {node.status}.")
    files = {CODE: node.code_content, README: _readme(run, node), EVIDENCE: json.dumps(_evidence(run, node), indent=1)}
    if _has_module(node):
        files[MODULE] = run.translation(id)
    return files if info.settings["task"] == IN_MEMORY else files | {CONFIG: tomli_w.dumps(_config(info))}


def _has_module(node: Node) -> bool:
    return bool(node.translation_digest and node.scores)


def _config(info: RunInfo) -> dict[str, Any]:
    """Only what shapes the score, so nothing about models or their keys."""
    config = {key: info.settings.get(key) for key in ("task", "preset", "data", "device", "seed", "options")}
    return {key: value for key, value in config.items() if value not in (None, {})} | {"seeds": info.seeds}


def _evidence(run: Run, node: Node) -> dict[str, Any]:
    look = run.look_at(node.id)
    return {
        "node": node.model_dump(mode="json", exclude={"code_content", "task_error", *INTERNAL}),
        "trials": {seed: asdict(trial) for seed, trial in run.trials(node.id).items()},
        "decisions": [decision.model_dump(mode="json") for decision in run.standings.decisions.get(node.id, ())],
        "confirmation": look and look.model_dump(),
        "run": run.info.model_dump(mode="json", exclude={"settings", "folder"}),
    }


def _readme(run: Run, node: Node) -> str:
    info = run.info
    scores = [f"seed {seed}: {number(trial.metric)}" for seed, trial in run.trials(node.id).items()]
    reviews = [
        f"{review.reviewer}, {review.score or 'unreadable'}/5, by {review.author}:\n{review.text}"
        + (f"\nCites: {', '.join(review.citations)}" if review.citations else "")
        for review in node.reviews
    ]
    quoted = {
        "Standing": f"{entry_line(node).plain}\nWritten by {node.author}.",
        "Summary": node.summary_md,
        "Theory": node.theory_content,
        "Scores": "\n".join([info.measure, *scores, f"mean: {number(node.metric)}"]) if scores else "",
        "What the run concludes": "\n".join(run.conclusion),
        "Findings": "\n\n".join(map(finding_text, node.findings)),
        "Reviews": "\n\n".join(reviews),
        "Versions": "\n".join(f"{name} {version}" for name, version in info.versions.items()),
        "Task": "\n".join(f"{key}: {value}" for key, value in {"name": info.task, **info.identity}.items()),
    }
    sections = [f"## {title}\n\n{_fenced(text)}" for title, text in quoted.items() if text]
    intro = f"# Node {node.id}\n\nThe code is `{CODE}`. `{EVIDENCE}` has every seed's result, finding and review."
    if _has_module(node):
        intro += f" `{MODULE}` was generated from the code, and is exactly what was scored."
    return "\n\n".join([intro, "## Reproduce the score", _instructions(info), _ABOUT_THE_SECRET, *sections]) + "\n"


def _instructions(info: RunInfo) -> str:
    if info.settings["task"] == IN_MEMORY:
        return (
            f"The task was a Python object. Save it in a file, and run `cliffguard audit {CODE} --train --task FILE`."
        )
    return (
        f"In this folder:\n\n```sh\n{COMMAND}\n```\n\n"
        f"This runs the gates, and scores the code on the search's seeds. On another machine, correct any path in "
        f"`{CONFIG}`. The data must be that named under Task below, and other hardware may change the last digits."
    )


def _fenced(text: str) -> str:
    """A model wrote most of this, so a Markdown viewer must neither load nor run any of it."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}text\n{harmless(text).strip()}\n{fence}"
