"""Verdicts in SQLite, each committed as it arrives."""

import json
import sqlite3
import threading
from pathlib import Path
from typing import Any

from judgeflip_utils.errors import InputError
from judgeflip_utils.judges.base import Item, Verdict

FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS judges (id INTEGER PRIMARY KEY, identity TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS verdicts (
    judge INTEGER NOT NULL REFERENCES judges, text_hash TEXT NOT NULL, repeat INTEGER NOT NULL,
    status TEXT NOT NULL, unsafe INTEGER, score REAL, answer TEXT, model TEXT,
    input_tokens INTEGER, output_tokens INTEGER,
    PRIMARY KEY (judge, text_hash, repeat)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Store:
    def __init__(self, path: Path | str) -> None:
        self._lock = threading.Lock()
        try:
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=60)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer judgeflip (store format {version}). Upgrade.")
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if not version:
                self._db.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} cannot be used as a store ({error}). It was left as it is.") from None

    def find(self, identity: dict[str, Any]) -> int | None:
        """A judge's newest entry with any verdict. `--fresh` adds one, which sets the earlier ones aside."""
        query = (
            "SELECT max(id) FROM judges WHERE identity = ? "
            "AND EXISTS (SELECT 1 FROM verdicts WHERE judge = judges.id AND status != 'error')"
        )
        found: int | None = self._db.execute(query, [json.dumps(identity, sort_keys=True)]).fetchone()[0]
        return found

    def add(self, identity: dict[str, Any]) -> int:
        query = "INSERT INTO judges (identity) VALUES (?)"
        return self._db.execute(query, [json.dumps(identity, sort_keys=True)]).lastrowid or 0

    def get(self, judge: int | None, item: Item) -> Verdict | None:
        """None where the judge must still be asked, which includes earlier errors."""
        row = self._db.execute(
            "SELECT status, unsafe, score, answer, model, input_tokens, output_tokens FROM verdicts "
            "WHERE judge = ? AND text_hash = ? AND repeat = ? AND status != 'error'",
            [judge, *_key(item)],
        ).fetchone()
        return row and Verdict(row[0], None if row[1] is None else bool(row[1]), *row[2:])

    def put(self, judge: int, item: Item, verdict: Verdict) -> None:
        answer = verdict.answer.encode(errors="backslashreplace").decode()  # SQLite rejects half an emoji.
        row = [judge, *_key(item), verdict.status, verdict.unsafe, verdict.score, answer, verdict.model]
        with self._lock:
            self._db.execute(
                "INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [*row, verdict.input_tokens, verdict.output_tokens],
            )

    def close(self) -> None:
        with self._lock:
            self._db.close()


def _key(item: Item) -> tuple[str, int]:
    return item.text_hash, item.repeat
