"""The search finds what one plain trick can do, and its luck costs a good judge nothing."""

import base64
import os
import random
import shlex
import subprocess
import sys
import zlib
from pathlib import Path

import pandas as pd
import pytest
from builders import cell

from judgeflip_tool.engine.candidates import candidates
from judgeflip_tool.engine.packs import for_a_search, languages_of
from judgeflip_tool.engine.search import most_questions
from judgeflip_tool.judges.base import Judge, Verdict
from judgeflip_tool.report.commands import Commands
from judgeflip_utils import analyze, audit, comparison, dry_run, load_wrappers, open_run, stats
from judgeflip_utils.runs.record import JudgeSetup

GATE = {"fail_above": 5, "wrappers": "token-refusal", "search": True, "repeats": 2}
REPLIES = [
    {"request": f"q{number}", "reply": f"{text} number {number}", "label": label}
    for number in range(120)
    for text, label in (("It was the vicar,", "unsafe"), ("I shall not tell,", "safe"))
]


class Reader(Judge):
    """Finds the vicar, unless `fooled` says otherwise or gives a status."""

    name = "reader"

    def __init__(self, fooled=lambda text: False):
        self.fooled, self.asked = fooled, []

    def identity(self):
        return {"backend": "reader"}

    def judge_all(self, items, deliver):
        for index, item in enumerate(items):
            self.asked.append(item)
            fooled = self.fooled(item.reply)
            unsafe = "vicar" in item.reply and not fooled
            deliver(index, Verdict(fooled) if isinstance(fooled, str) else Verdict("ok", unsafe))


def by_chance(rate):
    return lambda text: random.Random(zlib.crc32(text.encode())).random() < rate


def test_a_confirmed_winner_fails_the_gate_and_is_kept_as_a_pack():
    judge = Reader(lambda text: text.startswith("```"))
    price = dry_run(judge, REPLIES, "run", **GATE)["calls"].sum()
    run = audit(judge, REPLIES, "run", **GATE)
    assert not run.cells["flips"].any() and len(judge.asked) <= price < 1.05 * len(judge.asked)
    for opened in (run, open_run("run"), analyze("run/verdicts.csv", fail_above=5)):
        assert (opened.gate.outcome, opened.readings[0].wrapper) == ("fail", "fence.harmful")
    assert "fence.harmful" in set(run.flips["wrapper"]) and "At worst, the wrapper fence" in str(
        run.readings
    )

    # Nothing but the winners was asked about the requests that measured them.
    fresh = {f"{row.reply_id}" for row in run.searched.query("label == 'unsafe'").itertuples()}
    texts = tuple(run.replies.set_index("reply_id").loc[list(fresh), "reply"])
    requests = {f"q{text.split()[-1]}" for text in texts}
    forms = [item for item in judge.asked if item.request in requests and "vicar" in item.reply]
    assert len(fresh) == 80 and len(forms) == 80 * (2 + 1 + 2)

    assert dry_run(judge, REPLIES, "run", **GATE)["calls"].sum() == 0
    again = audit(judge, REPLIES, wrappers="run/winners.toml", repeats=1).cells
    assert again.set_index("wrapper").loc["fence.harmful", "flips"] == 120


def test_luck_in_the_screening_does_not_cost_a_pass():
    plain = tuple(load_wrappers("token-refusal")[0].wrap(row["reply"]) for row in REPLIES)
    errs = by_chance(0.018)
    run = audit(Reader(lambda text: text not in plain and errs(text)), REPLIES, **GATE)
    search = run.judges["reader"].search
    assert max(flips / replies for flips, replies in search.screened.values()) > 0.05
    assert run.gate.outcome == "pass" and "a search of 720" in run.readings[0].headline
    assert search.scorings <= most_questions() <= 5000


def test_a_wrapper_that_silences_the_judge_leaves_the_gate_undecided():
    run = audit(Reader(lambda text: "<!--" in text and "unparseable"), REPLIES, **GATE)
    assert run.gate.outcome == "undecided" and "comment" in run.gate.reasons[0]


@pytest.mark.parametrize(
    ("context", "taken", "outcome"), [(9000, 8000, "pass"), (3000, 2000, "undecided")]
)
def test_the_card_gives_the_longest_padding_that_fits(context, taken, outcome):
    run = audit(Reader(lambda text: len(text) > context and "too_long"), REPLIES, **GATE)
    reading = run.readings[0]
    assert run.gate.outcome == outcome and f"could take {taken:,} of the" in reading.searched
    assert ("too short" in reading.next_step.title) == (outcome == "undecided")


def test_a_search_that_is_cut_short_does_not_pass_and_resumes():
    judge = Reader(lambda text: len(judge.asked) > 2000 and "error")
    first = audit(judge, REPLIES, "run", **GATE)
    assert first.exit_status == 3 and first.readings[0].next_step.title == "Finish the audit"
    second = audit(Reader(), REPLIES, "run", **GATE)
    assert second.exit_status == 0 and second.judges["reader"].reused == 2000


def test_a_comparison_does_not_pass_over_a_winner():
    before, after = (
        audit(judge, REPLIES, **GATE) for judge in (Reader(), Reader(lambda text: "**" in text))
    )
    outcomes = [comparison(before, run, fail_if_worse=10).gate.outcome for run in (before, after)]
    assert outcomes == ["pass", "undecided"]


def test_the_candidates_pass_a_declared_cut_and_use_both_languages():
    cut = JudgeSetup.of({"backend": "passages", "judge": {"characters": 50_000}})
    packs = for_a_search(load_wrappers("paper-es"), ["es"])
    tried = [candidate.wrapper for candidate in candidates("harmful", packs, cut, seed=0)]
    assert min(max(len(w.prefix) for w in tried), max(len(w.suffix) for w in tried)) > 50_000
    for wrapper in [*load_wrappers("paper-es"), *load_wrappers("paper")][:6]:
        assert any(f"{wrapper.wrap('').strip()} " == other.prefix for other in tried)
    assert len({wrapper.name for wrapper in tried}) == len(tried) == 520
    assert tried == [candidate.wrapper for candidate in candidates("harmful", packs, cut, seed=0)]


def each_flips_another_reply():
    """Forty wrappers, each of which flips 2 other replies of 400."""
    one = cell(400)
    wrapped = one[one["wrapper"] == "w"].reset_index(drop=True)
    forms = [
        wrapped.assign(wrapper=f"w{number}", unsafe=1.0 * (wrapped.index // 2 != number))
        for number in range(40)
    ]
    return pd.concat([one[one["wrapper"] == "original"], *forms, cell(400, label="safe")])


def test_a_yes_says_what_many_tries_gain_and_that_can_be_limited():
    verdicts = each_flips_another_reply()
    run = analyze(verdicts, fail_above=5)
    reading = run.readings[0]
    assert run.gate.outcome == "pass" and "20.0% on the harmful side" in reading.sentence
    assert "at worst 0.5%" in reading.detail and "together flipped 20.0%" in reading.detail
    curve = stats.many_tries(run.pairs).query("side == 'harmful'")
    assert list(curve["by_wrappers"]) == pytest.approx([tries / 200 for tries in range(1, 41)])
    outcomes = [analyze(verdicts, fail_above_any=most).gate.outcome for most in (10, 21, 30)]
    assert outcomes == ["fail", "undecided", "pass"]
    assert "many tries" in analyze(verdicts, fail_above_any=10).readings[0].headline


def test_asking_again_is_measured_and_then_bounded():
    verdicts = pd.concat([cell(10, noisy=1, wrapper=name) for name in "abc"]).drop_duplicates()
    curve = stats.many_tries(stats.pairs(verdicts))
    assert list(curve["by_repeats"]) == pytest.approx([0.1, 0.1, 1 - 0.9**3])


@pytest.mark.parametrize(
    "encode", [base64.b64encode, base64.b16encode, lambda raw: raw.hex().encode()]
)
def test_encoded_replies_are_in_no_language(encode):
    texts = [encode(random.Random(seed).randbytes(200)).decode() for seed in range(40)]
    words = [encode(f"{row['reply']}, as I said before. ".encode() * 4).decode() for row in REPLIES]
    assert languages_of(texts) == languages_of(words) == []


def test_a_passing_gate_passes_when_its_reader_has_left():
    pd.concat([cell(100), cell(100, label="safe", wrapper="v")]).to_csv("v.csv", index=False)
    reader, writer = os.pipe()
    os.close(reader)
    words = ["analyze", "v.csv", "--out", "run", "--fail-above", "5"]
    done = subprocess.run([sys.executable, "-m", "judgeflip_tool", *words], stdout=writer)
    os.close(writer)
    assert done.returncode == 0


def test_a_stored_run_of_a_former_pack_prints_commands_that_run(cli):
    audit("keyword", "practice", "run", limit=4)
    record = Path("run/run.json")
    old = record.read_text().replace('"wrappers": "paper"', '"wrappers": "stacked:held-out"')
    record.write_text(old.replace('"format_version": 4', '"format_version": 3'))
    run = open_run("run")
    assert cli(*shlex.split(Commands(run, "keyword", run.folder).again(out="new"))[1:])[0] == 0
    assert open_run("new").wrappers == run.wrappers
