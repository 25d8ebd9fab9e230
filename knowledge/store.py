"""The run store: one SQLite file, written as the run goes, and the source of all truth about it."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from pydantic import TypeAdapter

from ..benchmarks import Outcome, Split
from ..sandbox.protocol import Tree
from .node import DERIVED, Node, NodeSummary
from .records import USER, Call, Confirmation, Cost, Decision, Note, RunInfo
from .run_file import FILE_NAME, RunFile, journal_mode
from .texts import digest_of, well_formed, write_bytes, write_text

_CALL_COLUMNS = "node, role, model, input_tokens, output_tokens, dollars, truncated, messages, reply, message"
_SCHEMA = Path(__file__).with_name("schema.sql")
_SECRET = "secret"  # its key in `texts`. It is kept out of `RunInfo`, which pages and exports show
_TREE = "tree"  # the key in `texts` of the starting folder's listing: each path with [digest, is executable]
_TOOL = "tool:"  # how the key in `texts` of what an operator's tool returned starts
_OPENED = "opened:"  # how that of the digest of a file that the task's code read starts
_HELD = "(held)"  # the role of a row of `calls` that only holds money: its call is in flight, or its cost unknown
_FAILED = "json_extract(record, '$.status') != 'scored'"
_OUTCOME = TypeAdapter(Outcome)


def _json(value: Any) -> str:
    return well_formed(json.dumps(value, ensure_ascii=False, default=float))  # a task may report numpy numbers


class Store:
    """Reads and writes a run's records. Safe to share between threads, and to open from several processes."""

    def __init__(self, folder: Path, holds_lock: bool = False) -> None:
        file = RunFile(folder, holds_lock)
        self._rows, self._write, self._transaction = file.rows, file.write, file.transaction
        self.revision, self.close = file.revision, file.close

    @classmethod
    def create(
        cls,
        folder: Path,
        info: RunInfo,
        starts: Iterable[Node],
        secret: str | None = None,
        tree: Tree | None = None,
        notes: Iterable[Note] = (),
    ) -> "Store":
        """The file appears whole or not at all, so a run that exists can be resumed."""
        draft = folder / f"{FILE_NAME}.new"
        draft.unlink(missing_ok=True)
        with closing(sqlite3.connect(draft)) as db:
            db.executescript("BEGIN;" + _SCHEMA.read_text())
            db.execute("INSERT INTO about VALUES (1, ?)", [info.model_dump_json()])
            for node in starts:
                _write_node(db, node)
            for note in notes:
                _write_note(db, note)
            if secret:
                _write_secret(db, secret)
            if tree:
                _write_tree(db, tree)
            db.commit()
            db.execute(f"PRAGMA journal_mode = {journal_mode(folder)}")
        draft.rename(folder / FILE_NAME)
        return cls(folder)

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator["Store"]:
        """For model calls that belong to no run."""
        with TemporaryDirectory() as folder:
            with closing(sqlite3.connect(Path(folder, FILE_NAME))) as db:
                db.executescript(f"BEGIN; {_SCHEMA.read_text()} COMMIT;")
            with closing(cls(Path(folder))) as store:
                yield store

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Within the block, no thread or process can write."""
        with self._transaction() as db:
            db.execute("BEGIN IMMEDIATE")
            yield

    def info(self) -> RunInfo:
        return RunInfo.model_validate_json(self._rows("SELECT record FROM about")[0][0])

    def save_info(self, info: RunInfo) -> None:
        self._write("UPDATE about SET record = ?", info.model_dump_json())

    def update_info(self, **changes: Any) -> None:
        self.save_info(self.info().model_copy(update=changes))

    def secret(self) -> str | None:
        """What keys `candidate.rng` in this run. A run of the first release has none until it is resumed."""
        return self.text(_SECRET) if self._has_text(_SECRET) else None

    def _has_text(self, key: str) -> bool:
        return bool(self._rows("SELECT 1 FROM texts WHERE digest = ?", key))

    def keep_secret(self, secret: str) -> None:
        """Does nothing if the run has one."""
        with self._transaction() as db:
            _write_secret(db, secret)

    def save(self, node: Node) -> None:
        with self._transaction() as db:
            _write_node(db, node)

    def insert(self, node: Node) -> bool:
        """False if its id is taken."""
        with self._transaction() as db:
            db.execute("BEGIN IMMEDIATE")
            if is_free := not db.execute("SELECT 1 FROM entries WHERE id = ?", [node.id]).fetchone():
                _write_node(db, node)
            return is_free

    def reopen(self, node: Node) -> None:
        """Saves it, and forgets the seeds on which it failed."""
        with self._transaction() as db:
            _write_node(db, node)
            db.execute(f"DELETE FROM trials WHERE subject = ? AND {_FAILED}", [str(node.id)])

    def entries(self) -> list[NodeSummary]:
        """As they were at their verdicts. `Standings` applies what was decided since."""
        return [
            NodeSummary.model_validate_json(record)
            for (record,) in self._rows("SELECT record FROM entries ORDER BY id")
        ]

    def body(self, id: int) -> dict[str, Any]:
        """The fields that a node has beyond its summary. `Ledger.node` joins the two."""
        body = json.loads(self._rows("SELECT record FROM bodies WHERE id = ?", id)[0][0])
        rows = self._rows("SELECT path, digest FROM files WHERE node = ? ORDER BY main DESC, path", id)
        if not rows:
            return body
        (main, code), *others = ((path, self.text(digest)) for path, digest in rows)
        return body | {"main_file": main, "code_content": code, "other_files": dict(others)}

    @cached_property
    def has_tree(self) -> bool:
        """Whether the run's programs are folders. Each is then a node's files, laid over `tree`."""
        return self._has_text(_TREE)

    def tree(self) -> Tree:
        listing = self._listing
        files = {path: self._bytes(digest) for path, (digest, _) in listing.items()}
        return Tree(files, {path for path, (_, is_executable) in listing.items() if is_executable})

    def tree_file(self, path: str) -> bytes | None:
        return self._bytes(self._listing[path][0]) if path in self._listing else None

    def node_paths(self) -> list[str]:
        """Every path that some node holds."""
        return [path for (path,) in self._rows("SELECT DISTINCT path FROM files")]

    @cached_property
    def _listing(self) -> dict[str, tuple[str, bool]]:
        return json.loads(self.text(_TREE)) if self.has_tree else {}

    def twins(self, fingerprint: str) -> list[int]:
        return [id for (id,) in self._rows("SELECT node FROM fingerprints WHERE digest = ?", fingerprint)]

    def add_fingerprint(self, node: int, fingerprint: str) -> None:
        self._write("INSERT OR IGNORE INTO fingerprints VALUES (?, ?)", fingerprint, node)

    def embeddings(self) -> dict[int, bytes]:
        return dict(self._rows("SELECT node, vector FROM embeddings"))

    def add_embedding(self, node: int, vector: bytes) -> None:
        self._write("INSERT OR REPLACE INTO embeddings VALUES (?, ?)", node, vector)

    def trials(self, subject: int | str, split: Split = "validation", ablation: str = "") -> dict[int, Outcome]:
        """The outcome of each seed, for a node's id or a reference line's name."""
        query = "SELECT seed, record FROM trials WHERE subject = ? AND split = ? ORDER BY seed"
        rows = self._rows(query, _subject(subject, ablation), split)
        return {seed: _OUTCOME.validate_json(record) for seed, record in rows}

    def add_trial(self, subject: int | str, split: Split, seed: int, outcome: Outcome, ablation: str = "") -> None:
        values = _subject(subject, ablation), split, seed, outcome.seconds, _json(asdict(outcome))
        self._write("INSERT INTO trials VALUES (?, ?, ?, ?, ?)", *values)

    def has_trials(self) -> bool:
        return bool(self._rows("SELECT 1 FROM trials LIMIT 1"))

    def forget_trials(self, split: Split, seeds: Sequence[int], only_failures: bool) -> None:
        """So that these seeds run again."""
        query = "DELETE FROM trials WHERE split = ? AND seed = ?"
        query += f" AND {_FAILED}" if only_failures else ""
        with self._transaction() as db:
            db.executemany(query, [(split, seed) for seed in seeds])

    def references(self) -> list[str]:
        rows = self._rows("SELECT DISTINCT subject FROM trials WHERE subject GLOB 'reference:*'")
        return [subject.removeprefix("reference:") for (subject,) in rows]

    def sandbox_seconds(self) -> float:
        return self._rows("SELECT total(seconds) FROM trials")[0][0]

    def call(self, key: str) -> Call | None:
        return next(iter(self._calls("key", key)), None)

    def calls(self, node: int) -> list[Call]:
        return self._calls("node", node)

    def _calls(self, column: Literal["key", "node"], value: str | int) -> list[Call]:
        calls = []
        for row in self._rows(f"SELECT {_CALL_COLUMNS} FROM calls WHERE {column} = ? ORDER BY id", value):
            fields = dict(zip(_CALL_COLUMNS.split(", "), row, strict=True))
            messages = [(speaker, self.text(digest)) for speaker, digest in json.loads(fields["messages"])]
            reply = {"reply": self.text(fields["reply"]), "message": json.loads(fields["message"] or "{}")}
            calls.append(Call.model_validate(fields | reply | {"messages": messages}))
        return calls

    def text(self, digest: str) -> str:
        return self._bytes(digest).decode()

    def _bytes(self, digest: str) -> bytes:
        return zlib.decompress(self._rows("SELECT body FROM texts WHERE digest = ?", digest)[0][0])

    def add_text(self, text: str) -> str:
        """Returns its digest. It is compressed before the lock is taken, since a translation may be megabytes."""
        data = text.encode(errors="replace")
        self._write("INSERT OR IGNORE INTO texts VALUES (?, ?)", digest := digest_of(data), zlib.compress(data))
        return digest

    def translation(self, node: Node) -> str:
        """Empty if it has none."""
        return self.text(node.translation_digest) if node.translation_digest else ""

    def add_call(self, key: str | None, call: Call) -> None:
        """If two jobs asked the same at once, the first reply keeps the key."""
        with self._transaction() as db:
            messages = json.dumps([(speaker, write_text(db, text)) for speaker, text in call.messages])
            fields = call.model_dump() | {"key": key, "messages": messages, "reply": write_text(db, call.reply)}
            fields["message"] = _json(call.message)
            if db.execute("SELECT 1 FROM calls WHERE key = ?", [key]).fetchone():
                fields["key"] = None
            db.execute(f"INSERT INTO calls ({', '.join(fields)}) VALUES (:{', :'.join(fields)})", fields)

    def tool_result(self, key: str) -> str | None:
        return self.text(_TOOL + key) if self._has_text(_TOOL + key) else None

    def add_tool_result(self, key: str, text: str) -> None:
        self._write("INSERT OR IGNORE INTO texts VALUES (?, ?)", _TOOL + key, zlib.compress(text.encode()))

    def opened_files(self) -> dict[str, str]:
        """The digest of each file that the task's code read, by a key that says where it lay."""
        rows = self._rows("SELECT digest, body FROM texts WHERE digest GLOB ?", f"{_OPENED}*")
        return {key.removeprefix(_OPENED): zlib.decompress(body).decode() for key, body in rows}

    def add_opened_files(self, digests: Mapping[str, str]) -> None:
        """A file keeps its first digest."""
        rows = [(_OPENED + path, zlib.compress(digest.encode())) for path, digest in digests.items()]
        with self._transaction() as db:
            db.executemany("INSERT OR IGNORE INTO texts VALUES (?, ?)", rows)

    def forget_opened_files(self, paths: Iterable[str]) -> None:
        with self._transaction() as db:
            db.executemany("DELETE FROM texts WHERE digest = ?", [(_OPENED + path,) for path in paths])

    def costs(self, by: Literal["role", "node", "model"] = "role", node: int | None = None) -> dict[Any, Cost]:
        totals = "count(*), sum(input_tokens), sum(output_tokens), sum(dollars)"
        query = f"SELECT {by}, {totals} FROM calls WHERE role != '{_HELD}' AND (? IS NULL OR node = ?) GROUP BY 1"
        return {
            key: Cost(calls=calls, input_tokens=tokens_in, output_tokens=tokens_out, dollars=dollars)
            for key, calls, tokens_in, tokens_out, dollars in self._rows(query, node, node)
        }

    def hold(self, model: str, dollars: float, cap: float) -> int | None:
        """Sets money aside, and returns the row to `release`. None if that would pass the cap."""
        columns = "role, model, dollars, input_tokens, output_tokens, truncated, messages, reply"
        fits = "(SELECT total(dollars) FROM calls) + ? <= ?"
        query = f"INSERT INTO calls ({columns}) SELECT ?, ?, ?, 0, 0, 0, '[]', '' WHERE {fits}"
        with self._transaction() as db:
            cursor = db.execute(query, (_HELD, model, dollars, dollars, cap))
            return cursor.lastrowid if cursor.rowcount else None

    def release(self, hold: int) -> None:
        self._write("DELETE FROM calls WHERE id = ?", hold)

    def held(self) -> float:
        return self._rows("SELECT total(dollars) FROM calls WHERE role = ?", _HELD)[0][0]

    def is_pending(self, node: int) -> bool:
        query = "SELECT 1 FROM entries WHERE id = ? AND json_extract(record, '$.status') = 'pending'"
        return bool(self._rows(query, node))

    def count_holds(self) -> int:
        return self._rows("SELECT count(*) FROM calls WHERE role = ?", _HELD)[0][0]

    def spent_or_held(self) -> float:
        return self._rows("SELECT total(dollars) FROM calls")[0][0]

    def models_of(self, role: str) -> list[str]:
        return [model for (model,) in self._rows("SELECT DISTINCT model FROM calls WHERE role = ?", role)]

    def longest_reply(self, model: str) -> int:
        return self._rows("SELECT max(output_tokens) FROM calls WHERE model = ?", model)[0][0] or 0

    def decisions(self, skip: int = 0) -> list[Decision]:
        rows = self._rows("SELECT record FROM decisions WHERE id > ? ORDER BY id", skip)
        return [Decision.model_validate_json(record) for (record,) in rows]

    def add_decisions(self, decisions: Iterable[Decision]) -> None:
        """All or none."""
        with self._transaction() as db:
            db.executemany("INSERT INTO decisions (record) VALUES (?)", [[_json(d.model_dump())] for d in decisions])

    def looks(self) -> list[Confirmation]:
        return [
            Confirmation.model_validate_json(record)
            for (record,) in self._rows("SELECT record FROM looks ORDER BY number")
        ]

    def save_look(self, look: Confirmation) -> None:
        self._write("INSERT OR REPLACE INTO looks VALUES (?, ?)", look.number, look.model_dump_json())

    def notes(self, latest: int = -1) -> list[Note]:
        """In the order of writing. With `latest`, only that many of each observer."""
        query, rows = "SELECT id, record FROM notes WHERE observer = ? ORDER BY id DESC LIMIT ?", []
        for (observer,) in self._rows("SELECT DISTINCT observer FROM notes"):
            rows += self._rows(query, observer, latest)
        return [Note.model_validate_json(record) for _, record in sorted(rows)]

    def hints(self) -> list[Note]:
        """The user's notes, oldest first."""
        rows = self._rows("SELECT record FROM notes WHERE observer = ? ORDER BY id", USER)
        return [Note.model_validate_json(record) for (record,) in rows]

    def add_note(self, note: Note) -> None:
        with self._transaction() as db:
            _write_note(db, note)

    def chat(self, node: int, reviewer: str) -> list[dict[str, Any]]:
        rows = self._rows("SELECT record FROM chats WHERE node = ? AND reviewer = ? ORDER BY id", node, reviewer)
        return [json.loads(record) for (record,) in rows]

    def extend_chat(self, node: int, reviewer: str, messages: Sequence[dict[str, Any]]) -> None:
        with self._transaction() as db:
            rows = [(node, reviewer, _json(message)) for message in messages]
            db.executemany("INSERT INTO chats (node, reviewer, record) VALUES (?, ?, ?)", rows)


def _subject(subject: int | str, ablation: str) -> str:
    if ablation:
        return f"ablation:{subject}:{ablation}"
    return str(subject) if isinstance(subject, int) else f"reference:{subject}"


def _write_node(db: sqlite3.Connection, node: Node) -> None:
    body = node.model_dump(exclude={*DERIVED, "code_content", "main_file", "other_files"})
    entry = {name: body.pop(name) for name in NodeSummary.model_fields if name not in DERIVED}
    db.execute("INSERT OR REPLACE INTO entries VALUES (?, ?)", (node.id, _json(entry)))
    for path, text in node.files.items():
        values = node.id, well_formed(path), write_text(db, text), path == node.main_file
        db.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)", values)
    db.execute("INSERT OR REPLACE INTO bodies VALUES (?, ?)", (node.id, _json(body)))


def _write_note(db: sqlite3.Connection, note: Note) -> None:
    db.execute("INSERT INTO notes (observer, record) VALUES (?, ?)", (note.observer, _json(note.model_dump())))


def _write_tree(db: sqlite3.Connection, tree: Tree) -> None:
    listing = {path: (write_bytes(db, data), path in tree.executable) for path, data in tree.files.items()}
    db.execute("INSERT INTO texts VALUES (?, ?)", (_TREE, zlib.compress(json.dumps(listing).encode())))


def _write_secret(db: sqlite3.Connection, secret: str) -> None:
    db.execute("INSERT OR IGNORE INTO texts VALUES (?, ?)", (_SECRET, zlib.compress(secret.encode())))
