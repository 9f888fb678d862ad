import sys

import pytest
from tqdm import tqdm

from judgeflip_tool.engine import progress, questions
from judgeflip_utils import audit, study


@pytest.mark.parametrize("stored", [0, 10])
def test_an_audit_in_pieces_has_one_bar_that_ends_at_its_calls(monkeypatch, stored):
    if stored:
        audit("keyword", "practice", "run", limit=stored)
    bars, totals = [], []

    class Watched(tqdm):
        def __init__(self, **options):
            super().__init__(**options)
            bars.append(self)

        def update(self):
            totals.append(self.total)
            super().update()

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "tqdm", Watched)
    monkeypatch.setattr(questions, "_CHARACTERS_AT_ONCE", 20_000)
    calls = audit("keyword", "practice", "run", limit=40).judges["keyword"].calls
    assert [bar.n for bar in bars] == [calls]
    assert min(totals) == totals[-1] == calls


def test_a_log_gets_a_line_each_minute_and_no_bar(monkeypatch, cli):
    seconds = iter(range(10_000))
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(seconds)}))
    _, _, messages = cli(
        "audit", "--judge", "keyword", "--replies", "practice", "--limit", "20", "--out", "run"
    )
    assert messages.splitlines() == [
        f"keyword: {done} calls made, of about 150 in all." for done in (61, 122)
    ]


def test_a_studys_total_is_never_under_the_calls_made(monkeypatch):
    counts, advance = [], progress.Progress.advance

    def watched(bar):
        advance(bar)
        counts.append((bar.done, bar.total))

    monkeypatch.setattr(progress.Progress, "advance", watched)
    study("keyword", "practice", parts=["flips", "repairs"], limit=8)
    assert all(done <= total for done, total in counts)
    # Only a search can end short of its total, since its size is not known beforehand.
    counts.clear()
    study("keyword", "practice", parts=["flips", "persistence"], limit=8)
    assert counts[-1][0] == counts[-1][1]
