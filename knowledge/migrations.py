"""Brings a run's store from an older format to today's. This works on plain JSON, so it outlives any record's class."""

import json
import math
import sqlite3
from typing import Any

from .texts import write_text

FORMAT = 2
_NEW_IN_2 = (
    "CREATE TABLE files (node INTEGER REFERENCES entries, path TEXT, digest TEXT NOT NULL, main INTEGER NOT NULL, "
    "PRIMARY KEY (node, path)) WITHOUT ROWID",
    "CREATE TABLE notes (id INTEGER PRIMARY KEY, observer TEXT NOT NULL, record TEXT NOT NULL)",
    "CREATE INDEX notes_by_observer ON notes (observer)",
    "ALTER TABLE calls ADD COLUMN message TEXT",
)
_MOVED_MODULES = {
    f"cliffguard.agents.{old}:": f"cliffguard.agents.roles.{new}:"
    for old, new in [("roles", "base"), ("builtin", "builtin"), ("rule_based", "rule_based")]
}
Record = dict[str, Any]


def migrate(db: sqlite3.Connection) -> None:
    """One transaction, so a kill leaves the old format or the new one. Another process may have got there first."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        if db.execute("PRAGMA user_version").fetchone()[0] == 1:
            for statement in _NEW_IN_2:
                db.execute(statement)
            for step in (_move_code_to_files, _resolve_settings, _name_restorations, _correct_confirmations):
                step(db)
            db.execute("PRAGMA user_version = 2")


def _records(db: sqlite3.Connection, table: str) -> list[tuple[int, Record]]:
    return [(row, json.loads(record)) for row, record in db.execute(f"SELECT rowid, record FROM {table} ORDER BY 1")]


def _replace(db: sqlite3.Connection, table: str, row: int, record: Record) -> None:
    db.execute(f"UPDATE {table} SET record = ? WHERE rowid = ?", (json.dumps(record, ensure_ascii=False), row))


def _move_code_to_files(db: sqlite3.Connection) -> None:
    for id, body in _records(db, "bodies"):
        if code := body.pop("code_content", ""):
            db.execute("INSERT INTO files VALUES (?, 'program.py', ?, 1)", (id, write_text(db, code)))
        _replace(db, "bodies", id, body)


def _resolve_settings(db: sqlite3.Connection) -> None:
    """Format 1 left out what the run had chosen by itself, and what was then the default."""
    [(row, info)] = _records(db, "about")
    settings, identity = info["settings"], info["identity"]
    if settings.get("task") in ("hyperconnection", "optimizer"):
        settings["preset"] = identity.get("preset", settings.get("preset"))
        if "precision" in identity:
            options = {key.lower(): value for key, value in settings.get("options", {}).items()}
            settings["options"] = options | {"precision": identity["precision"]}
    if info.get("device") == "cpu":
        settings["device"] = "cpu"
    roles = settings.setdefault("roles", {})
    if any(threshold["reviewer"] == "originality" for threshold in info["rules"]["thresholds"]):
        roles.setdefault("originality", {})
    for plugin in (settings.get("strategy", {}), *roles.values()):
        state, use = plugin.pop("state", None), plugin.get("use") or ""
        for old, new in _MOVED_MODULES.items():
            if use.startswith(old):
                plugin["use"] = use.replace(old, new)
        # A user's file may be the script that launched the search, and a constructor may not take its attributes.
        if state is not None and (".py:" in use or (state and not use.startswith("cliffguard."))):
            plugin |= {"use": "<python>", "options": {"class": use, "attributes": state}}
        elif state is not None:
            plugin["options"] = state
    _replace(db, "about", row, info | {"trust": "sealed", "may_lack_sources": True})


def _name_restorations(db: sqlite3.Connection) -> None:
    """Format 1 wrote "approve" for the undoing of a revocation too, and that also released a held node."""
    revoked, held = set(), {id for id, entry in _records(db, "entries") if entry["status"] == "held"}
    for row, decision in _records(db, "decisions"):
        node, action = decision["node"], decision["action"]
        if action == "approve" and node in revoked:
            _replace(db, "decisions", row, decision | {"action": "restore"})
            if node in held:
                db.execute("INSERT INTO decisions (record) VALUES (?)", [json.dumps(decision)])
        if action == "revoke":
            revoked.add(node)
        elif action in ("approve", "restore", "acquit"):
            revoked.discard(node)


def _correct_confirmations(db: sqlite3.Connection) -> None:
    """Format 1 confirmed gains on seeds that changed nothing, and blamed every leader when the baseline failed."""
    for row, look in _records(db, "looks"):
        baseline = _outcomes(db, look, look["baseline"])
        leaders_blamed = all(comparison["node"] != look["baseline"] for comparison in look["comparisons"])
        if leaders_blamed and any(outcome["metric"] is None for outcome in baseline):
            look |= {"comparisons": [], "problem": "The best starting node could not be measured on fresh seeds."}
        if not look["comparisons"] and not look.get("problem"):
            look["problem"] = "It was cut short."
        for comparison in look["comparisons"]:
            own = _outcomes(db, look, comparison["node"])
            comparison["revoked"] = any(outcome["status"] == "invalid" for outcome in own)
            if comparison["verdict"] == "improvement" and _is_steady(own) and _is_steady(baseline):
                comparison["verdict"] = "untested"
        _replace(db, "looks", row, look)


def _outcomes(db: sqlite3.Connection, look: Record, node: int) -> list[Record]:
    rows = db.execute("SELECT seed, record FROM trials WHERE subject = ? AND split = ?", (str(node), look["split"]))
    return [json.loads(record) for seed, record in rows if seed in look["seeds"]]


def _is_steady(outcomes: list[Record]) -> bool:
    metrics = [outcome["metric"] for outcome in outcomes]
    return math.isclose(min(metrics), max(metrics), rel_tol=1e-4)
