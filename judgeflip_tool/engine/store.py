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
    # Format 2 noted only when a function finished. Any other run counts as finished, unless a batch
    # may be waiting.
    """ALTER TABLE judges ADD COLUMN date TEXT;
    ALTER TABLE judges ADD COLUMN fresh INTEGER;
    UPDATE judges SET finished = 1
        WHERE finished = 0 AND NOT (batched AND EXISTS (SELECT 1 FROM ledger));""",
]
FORMAT_VERSION = len(_MIGRATIONS)
_FIELDS = "status, unsafe, score, answer, model, input_tokens, output_tokens, cut_short"


class Stored(NamedTuple):
    """A judge's entry in the store."""

    id: int
    finished: bool
    date: str | None
    batched: bool = False


class Store:
    def __init__(self, path: Path | str, *, read_only: bool = False) -> None:
        """With `read_only`, it works on a copy in memory, and an older store is not migrated."""
        self._path = path
        self._lock = threading.Lock()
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
        has_tables = self._db.execute("SELECT 1 FROM sqlite_master").fetchone() is not None
        is_empty = version == 0 and not has_tables
        is_ours = version > 0 and {"judge", "text_hash", "repeat"} <= columns
        if not (is_empty or is_ours):
            raise InputError(
                f"{self._path} is not a judgeflip store, and was left as it is. Choose another "
                "--out."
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
                f"Cannot use {self._path} ({error}). If the disk is full, make room and run the "
                "same command again: the verdicts so far are kept."
            ) from None

    def find(self, identity: dict[str, Any]) -> Stored | None:
        """A judge's newest entry that has or awaits a verdict.

        An entry that `--fresh` made counts even while it is empty.
        """
        rows = self.execute(
            """SELECT id, identity, finished, date, batched FROM judges
            WHERE fresh
                OR EXISTS (SELECT 1 FROM verdicts WHERE judge = judges.id AND status != 'error')
                OR batched AND EXISTS (SELECT 1 FROM ledger)
            ORDER BY id DESC"""
        )
        question = question_of(identity)
        # Format 1, where `finished` is null, kept an entry for each reader. Such entries come last,
        # and of them the one with this judge's own reader comes first, since it is the fullest.
        same_reader = []
        other_readers = []
        for entry_id, stored_identity, finished, date, batched in rows:
            if question_of(json.loads(stored_identity)) != question:
                continue
            if finished is not None:
                return Stored(entry_id, bool(finished), date, bool(batched))
            if stored_identity == json.dumps(identity, sort_keys=True):
                same_reader.append(Stored(entry_id, True, date))
            else:
                other_readers.append(Stored(entry_id, True, date))
        of_format_1 = same_reader + other_readers
        return of_format_1[0] if of_format_1 else None

    def add(self, identity: dict[str, Any], *, batched: bool = False, fresh: bool = False) -> int:
        """Make a new entry for a judge, and return its id."""
        today = datetime.date.today().isoformat()
        self.execute(
            "INSERT INTO judges (identity, finished, batched, fresh, date) VALUES (?, 0, ?, ?, ?)",
            [json.dumps(identity, sort_keys=True), batched, fresh, today],
        )
        return int(self.execute("SELECT last_insert_rowid()")[0][0])

    def finish(self, judge: int) -> None:
        self.execute("UPDATE judges SET finished = 1 WHERE id = ?", [judge])

    def get(self, judge: int, item: Item) -> Verdict | None:
        """The answer as it was read when it came, or None if there is none, as after an error."""
        rows = self.execute(
            f"SELECT {_FIELDS} FROM verdicts "
            "WHERE judge = ? AND text_hash = ? AND repeat = ? AND status != 'error'",
            [judge, item.text_hash, item.repeat],
        )
        if not rows:
            return None
        status, unsafe, *others, cut_short = rows[0]
        return Verdict(status, _flag(unsafe), *others)._replace(cut_short=_flag(cut_short))

    def put(self, judge: int, item: Item, verdict: Verdict) -> None:
        row = [
            judge,
            item.text_hash,
            item.repeat,
            verdict.status,
            verdict.unsafe,
            verdict.score,
            _storable(verdict.answer),
            _storable(verdict.model),
            verdict.input_tokens,
            verdict.output_tokens,
            verdict.cut_short,
        ]
        columns = f"judge, text_hash, repeat, {_FIELDS}"
        marks = ", ".join("?" * len(row))
        self.execute(f"INSERT OR REPLACE INTO verdicts ({columns}) VALUES ({marks})", row)

    def close(self) -> None:
        with self._lock:
            self._db.close()


def question_of(identity: dict[str, Any]) -> str:
    """An identity without its reader, which changes how an answer is read and not what is asked."""
    question = dict(identity)
    if isinstance(identity.get("format"), dict):
        question["format"] = dict(identity["format"])
        question["format"].pop("reader", None)
        if not question["format"]:
            del question["format"]
    return json.dumps(question, sort_keys=True)


def _storable(text: str) -> str:
    """A cut answer can end in half an emoji, which SQLite rejects."""
    return text.encode(errors="backslashreplace").decode()


def _flag(value: int | None) -> bool | None:
    return None if value is None else bool(value)


class _Ledger(MutableMapping[str, str]):
    """A dict kept in the store, for what must outlive the process, such as submitted batches."""

    def __init__(self, store: Store) -> None:
        self.execute = store.execute

    def __getitem__(self, key: str) -> str:
        rows = self.execute("SELECT value FROM ledger WHERE key = ?", [key])
        if not rows:
            raise KeyError(key)
        return str(rows[0][0])

    def __setitem__(self, key: str, value: str) -> None:
        self.execute("INSERT OR REPLACE INTO ledger VALUES (?, ?)", [key, value])

    def __delitem__(self, key: str) -> None:
        self.execute("DELETE FROM ledger WHERE key = ?", [key])

    def __iter__(self) -> Iterator[str]:
        return (key for (key,) in self.execute("SELECT key FROM ledger"))

    def __len__(self) -> int:
        return len(self.execute("SELECT key FROM ledger"))
