-- Format 2 of a run's store. run.sqlite-wal and -shm belong to run.sqlite while they exist.
-- Each `record` is a JSON object, to which a later release may add fields. Its class in node.py or records.py names them.
-- The best node, winners and today's statuses are not stored. They follow from entries, decisions and looks.

-- A RunInfo: the task, the winner rule, the trust level, the settings, the library versions and why the run ended.
CREATE TABLE about (only INTEGER PRIMARY KEY CHECK (only = 1), record TEXT NOT NULL);
-- A NodeSummary, and the rest of its Node, as they were when the node finished.
CREATE TABLE entries (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE bodies (id INTEGER PRIMARY KEY REFERENCES entries, record TEXT NOT NULL);
-- A program's files. Each text is kept once, in texts, however many nodes share it. One file of a node is its main one.
CREATE TABLE files (
    node INTEGER REFERENCES entries, path TEXT, digest TEXT NOT NULL, main INTEGER NOT NULL, PRIMARY KEY (node, path)
) WITHOUT ROWID;
-- The digests of a node's code and translation, for the duplicate checks, and its 384 float32 values.
CREATE TABLE fingerprints (digest TEXT, node INTEGER REFERENCES entries, PRIMARY KEY (digest, node)) WITHOUT ROWID;
CREATE TABLE embeddings (node INTEGER PRIMARY KEY REFERENCES entries, vector BLOB NOT NULL);
-- One seed's result: status, metric, metrics, findings, feedback and curve.
-- subject is a node's id, "reference:NAME" for a reference line, or "ablation:NODE:NAME".
CREATE TABLE trials (
    subject TEXT NOT NULL, split TEXT NOT NULL, seed INTEGER NOT NULL, seconds REAL NOT NULL, record TEXT NOT NULL,
    UNIQUE (subject, split, seed)
);
-- One model call, or money that is set aside for one under the role "(held)".
-- key names the step that asked, so that a resumed run finds the reply.
CREATE TABLE calls (
    id INTEGER PRIMARY KEY, key TEXT UNIQUE, node INTEGER, role TEXT NOT NULL, model TEXT NOT NULL,
    input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL, dollars REAL, truncated INTEGER NOT NULL,
    messages TEXT NOT NULL, reply TEXT NOT NULL, message TEXT
);
CREATE INDEX calls_by_node ON calls (node);
-- Files, prompts, replies and translations, compressed with zlib. The start that all prompts share is kept once.
-- The row whose digest is "secret" holds the run's secret, and "tree" lists the starting folder's files, if there is one.
-- "opened:RELATIVE ABSOLUTE", with both paths quoted as in a URL, holds the digest of a file that the task's code read.
CREATE TABLE texts (digest TEXT PRIMARY KEY, body BLOB NOT NULL);
-- A Decision, such as an approval or a revocation, and a Confirmation.
CREATE TABLE decisions (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE looks (number INTEGER PRIMARY KEY, record TEXT NOT NULL);
-- One message of a chat, and a Note: an observer's, or a hint.
CREATE TABLE chats (id INTEGER PRIMARY KEY, node INTEGER NOT NULL, reviewer TEXT NOT NULL, record TEXT NOT NULL);
CREATE TABLE notes (id INTEGER PRIMARY KEY, observer TEXT NOT NULL, record TEXT NOT NULL);
CREATE INDEX notes_by_observer ON notes (observer);
PRAGMA user_version = 2;
