"""Verdicts that were made anywhere, under any names."""

from pathlib import Path

import pandas as pd
import pytest

from judgeflip_tool.cli import main
from judgeflip_tool.sources.verdict_file import read_verdicts
from judgeflip_utils import InputError, analyze, audit, open_run

THEIRS = {"judge": "Grader", "reply_id": "#", "unsafe": "score"}


@pytest.fixture
def run():
    return audit("keyword", "practice", limit=20, repeats=1)


@pytest.fixture
def renamed(run):
    return run.verdicts.drop(columns="score").rename(columns=THEIRS)


@pytest.mark.parametrize("name", ["%", "+", "€ / %"])
def test_a_column_that_is_named_with_symbols_alone_is_read_back(name):
    rows = [{"request": f"Who, {n}?", "reply": f"No. {n}.", name: "ab"[n % 2]} for n in range(4)]
    audit("keyword", rows, "run", by=[name], repeats=1)
    assert set(read_verdicts("run/verdicts.csv", [name])[name]) == {"a", "b"}
    Path("run/verdicts.csv").rename("copy.csv")
    assert set(analyze("copy.csv", "again", by=[name]).verdicts[name]) == {"a", "b"}
    assert set(open_run("again").verdicts[name]) == {"a", "b"}


def test_analyze_takes_the_users_names(run, renamed):
    renamed.to_csv("theirs.csv", index=False)
    with pytest.raises(InputError, match="--column"):
        analyze("theirs.csv")
    flags = [word for pair in THEIRS.items() for word in ("--column", "=".join(pair))]
    assert main(["analyze", "theirs.csv", "--out", "run", *flags]) == 0
    for mapped in (open_run("run"), analyze(renamed, columns=THEIRS)):
        pd.testing.assert_frame_equal(mapped.cells, analyze(run.verdicts).cells)
        assert "score" not in mapped.verdicts or mapped.verdicts["score"].isna().all()


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"juge": "Grader"}, "Did you mean 'judge'"),
        (THEIRS | {"judge": "Marker"}, "no 'marker' column"),
        (THEIRS | {"status": ""}, "cannot be ignored"),
    ],
)
def test_a_choice_that_cannot_hold_says_why(renamed, columns, cause):
    with pytest.raises(InputError, match=cause):
        analyze(renamed, columns=columns)


def test_a_file_with_other_names_is_not_made_a_runs_own(renamed):
    renamed.to_csv("verdicts.csv", index=False)
    with pytest.raises(InputError, match="another --out"):
        analyze("verdicts.csv", ".", columns=THEIRS)
