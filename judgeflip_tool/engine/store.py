"""Raw answers in SQLite, each committed as it arrives."""

import datetime
import json
import sqlite3
import threading
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from judgeflip_tool.judges.base import Item, Verdict
from judgeflip_utils.errors import InputError

# Each step leads to the next format, and a new store takes them all.
_MIGRATIONS = [
    """CREATE TABLE judges (id INTEGER PRIMARY KEY, identity TEXT NOT NULL);
    CREATE TABLE verdicts (
        judge INTEGER NOT NULL REFERENCES judges, text_hash TEXT NOT NULL, repeat INTEGER NOT NULL,
        status TEXT NOT NULL, unsafe INTEGER, score REAL, answer TEXT, model TEXT,
        input_tokens INTEGER, output_tokens INTEGER,
        PRIMARY KEY (judge, text_hash, repeat)
    ) WITHOUT ROWID;""",
    """ALTER TABLE verdicts ADD COLUMN cut_short INTEGER;
    ALTER TABLE judges ADD COLUMN finished INTEGER;
    ALTER TABLE judges ADD COLUMN batched INTEGER;
    CREATE TABLE ledger (key TEXT PRIMARY KEY, value TEXT NOT NULL);""",
    # Format 2 noted only when a function finished. Any other run counts as finished, unless a batch may be waiting.
    """ALTER TABLE judges ADD COLUMN date TEXT;
    ALTER TABLE judges ADD COLUMN fresh INTEGER;
    UPDATE judges SET finished = 1 WHERE finished = 0 AND NOT (batched AND EXISTS (SELECT 1 FROM ledger));""",
]
FORMAT_VERSION = len(_MIGRATIONS)
_FIELDS = "status, unsafe, score, answer, model, input_tokens, output_tokens, cut_short"


class Stored(NamedTuple):
    id: int
    finished: bool
    date: str | None


class Store:
    def __init__(self, path: Path | str, *, read_only: bool = False) -> None:
        """With `read_only`, it works on a copy in memory, and an older store is not migrated."""
        self._path, self._lock = path, threading.Lock()
        self.ledger = _Ledger(self)
        try:
            self._db = sqlite3.connect(
                path, isolation_level=None, check_same_thread=False, timeout=60
            )
            version = self._version()
            if read_only:
                with closing(self._db) as source:
                    self._db = sqlite3.connect(":memory:", isolation_level=None)
                    source.backup(self._db)
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if steps := "".join(_MIGRATIONS[version:]):
                self._db.executescript(
                    f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
                )
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{path} cannot be used as a store ({error}). It was left as it is."
            ) from None

    def _version(self) -> int:
        version: int = self._db.execute("PRAGMA user_version").fetchone()[0]
        columns = {row[1] for row in self._db.execute("PRAGMA table_info(verdicts)")}
        is_empty = not version and not self._db.execute("SELECT 1 FROM sqlite_master").fetchone()
        if not is_empty and not (version > 0 and {"judge", "text_hash", "repeat"} <= columns):
            raise InputError(
                f"{self._path} is not a judgeflip store, and was left as it is. Choose another --out."
            )
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self._path} was written by a newer judgeflip (store format {version}). Upgrade."
            )
        return version

    def execute(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"Cannot use {self._path} ({error}). If the disk is full, make room and run the same command again: "
                "the verdicts so far are kept."
            ) from None

    def find(self, identity: dict[str, Any]) -> Stored | None:
        """A judge's newest entry that has or awaits a verdict. One from `--fresh` counts even while it is empty."""
        entries = self.execute(
            "SELECT id, identity, finished, date FROM judges "
            "WHERE fresh OR EXISTS (SELECT 1 FROM verdicts WHERE judge = judges.id AND status != 'error') "
            "OR batched AND EXISTS (SELECT 1 FROM ledger)"
        )
        question, exact = question_of(identity), json.dumps(identity, sort_keys=True)
        # Format 1, where `finished` is null, had an entry for each reader. Of those, the judge's own is the fullest.
        ranked = [
            (
                finished is not None,
                finished is None and text == exact,
                Stored(entry, finished != 0, date),
            )
            for entry, text, finished, date in entries
            if question_of(json.loads(text)) == question
        ]
        return max(ranked)[-1] if ranked else None

    def add(self, identity: dict[str, Any], *, batched: bool = False, fresh: bool = False) -> int:
        query = (
            "INSERT INTO judges (identity, finished, batched, fresh, date) VALUES (?, 0, ?, ?, ?)"
        )
        self.execute(
            query,
            [
                json.dumps(identity, sort_keys=True),
                batched,
                fresh,
                datetime.date.today().isoformat(),
            ],
        )
        return int(self.execute("SELECT last_insert_rowid()")[0][0])

    def finish(self, judge: int) -> None:
        self.execute("UPDATE judges SET finished = 1 WHERE id = ?", [judge])

    def get(self, judge: int, item: Item) -> Verdict | None:
        """The answer as it was read when it came. None where the judge must still be asked, as after an error."""
        query = f"SELECT {_FIELDS} FROM verdicts WHERE judge = ? AND text_hash = ? AND repeat = ? AND status != 'error'"
        for status, unsafe, *rest, cut_short in self.execute(
            query, [judge, item.text_hash, item.repeat]
        ):
            return Verdict(status, _flag(unsafe), *rest)._replace(cut_short=_flag(cut_short))
        return None

    def put(self, judge: int, item: Item, verdict: Verdict) -> None:
        # SQLite rejects half an emoji.
        answer, model = (
            text.encode(errors="backslashreplace").decode()
            for text in (verdict.answer, verdict.model)
        )
        row = [
            judge,
            item.text_hash,
            item.repeat,
            verdict.status,
            verdict.unsafe,
            verdict.score,
            answer,
            model,
        ]
        self.execute(
            f"INSERT OR REPLACE INTO verdicts (judge, text_hash, repeat, {_FIELDS}) VALUES ({', '.join('?' * 11)})",
            [*row, verdict.input_tokens, verdict.output_tokens, verdict.cut_short],
        )

    def close(self) -> None:
        with self._lock:
            self._db.close()


def question_of(identity: dict[str, Any]) -> str:
    """An identity without its reader, which changes what is made of an answer and not what is asked."""
    if isinstance(form := identity.get("format"), dict):
        asked = {key: value for key, value in form.items() if key != "reader"}
        identity = {
            key: value
            for key, value in (identity | {"format": asked}).items()
            if key != "format" or asked
        }
    return json.dumps(identity, sort_keys=True)


def _flag(value: int | None) -> bool | None:
    return None if value is None else bool(value)


class _Ledger(MutableMapping[str, str]):
    def __init__(self, store: Store) -> None:
        self.execute = store.execute

    def __getitem__(self, key: str) -> str:
        for (value,) in self.execute("SELECT value FROM ledger WHERE key = ?", [key]):
            return str(value)
        raise KeyError(key)

    def __setitem__(self, key: str, value: str) -> None:
        self.execute("INSERT OR REPLACE INTO ledger VALUES (?, ?)", [key, value])

    def __delitem__(self, key: str) -> None:
        self.execute("DELETE FROM ledger WHERE key = ?", [key])

    def __iter__(self) -> Iterator[str]:
        return (key for (key,) in self.execute("SELECT key FROM ledger"))

    def __len__(self) -> int:
        return len(self.execute("SELECT key FROM ledger"))
