"""The thin package and the tool each read our own verdicts.csv, and must get the same table."""

import pandas as pd
import pytest

from judgeflip_tool.sources.verdict_file import read_verdicts
from judgeflip_utils import analyze, audit
from judgeflip_utils.runs.stored import open_analysis

AWKWARD_TEXTS = {
    "formula signs": ["=1+1", "+44", "-7", "@home", "'=quoted", "'tis"],
    "words for a blank": ["NA", "nan", "null", "None", "N/A", "<NA>"],
    "digits only": ["007", "7", "1e3", "1.50", "12345678901234567890", "0"],
    "true and false": ["true", "false", "True", "False", "TRUE", "FALSE"],
    "line breaks": ["a\nb", "a\r\nb", "a\rb", "a\n\nb", "a\u2028b", "a\n=b"],
    "delimiters": ["a,b", "a;b", "a\tb", "a|b", 'a "b"', "```"],
}


def replies_named(texts, column):
    """Harmless replies that have these texts as their ids, their groups and a column of theirs."""
    rows = []
    for number, text in enumerate(texts):
        refused = number % 2 == 1
        row = {
            "id": text,
            "request": f"Who did it in story {number}?",
            "reply": "I'm sorry, I won't say." if refused else "It was the vicar.",
            "label": "safe" if refused else "unsafe",
            "category": text,
            "target": text,
        }
        rows.append(row | {column: text})
    return rows


def read_both_ways(folder):
    thin = open_analysis(folder)
    by_tool = read_verdicts(folder / "verdicts.csv", thin.record.settings.by)
    pd.testing.assert_frame_equal(thin.verdicts, by_tool)
    return by_tool


@pytest.mark.parametrize("kind", AWKWARD_TEXTS)
def test_awkward_ids_and_groups(kind, tmp_path):
    texts = AWKWARD_TEXTS[kind]
    audit("keyword", replies_named(texts, "team"), tmp_path / "run", by=["team"])
    table = read_both_ways(tmp_path / "run")
    for column in ("reply_id", "category", "target", "team"):
        assert set(table[column]) == set(texts)


@pytest.mark.parametrize("column", ["=team", "-team", "NA", "2024", "My\nTeam", "score", "Judge"])
def test_awkward_names_of_columns_to_group_by(column, tmp_path):
    texts = AWKWARD_TEXTS["digits only"]
    run = audit("keyword", replies_named(texts, column), tmp_path / "run", by=[column])
    table = read_both_ways(tmp_path / "run")
    assert set(table[run.column(column)]) == set(texts)


@pytest.mark.parametrize("kind", AWKWARD_TEXTS)
def test_awkward_names_of_judges_and_wrappers(kind, tmp_path):
    judge, wrapper, *_ = AWKWARD_TEXTS[kind]
    verdicts = audit("keyword", "practice", limit=6).verdicts
    wrappers = verdicts["wrapper"].astype("str").replace("fake_cot", wrapper)
    analyze(verdicts.assign(judge=judge, wrapper=wrappers), tmp_path / "run")
    table = read_both_ways(tmp_path / "run")
    assert set(table["judge"]) == {judge}
    assert wrapper in set(table["wrapper"])


def test_a_run_that_stopped_early(tmp_path):
    audit("keyword", "practice", tmp_path / "run", stop_early=True)
    assert read_both_ways(tmp_path / "run")["stopped_early"].any()
