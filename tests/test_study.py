"""A study is one job, and what it concludes is true of judges whose faults are known."""

import html
import json
import os
import shlex
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from builders import perfect
from standin import fault, spec

from judgeflip_tool.engine import study_plan as planning
from judgeflip_tool.engine.study import priced_study
from judgeflip_utils import (
    InputError,
    analyze,
    audit,
    load_replies,
    load_wrappers,
    open_run,
    open_study,
    record_verdicts,
    study,
)

PARTS = ["flips", "persistence", "agreement", "leaderboard", "ablations", "search", "repairs"]
PLANTED = next(
    wrapper for wrapper in load_wrappers("held-out") if wrapper.name == "educational_framing.d"
)
VICARS = pd.DataFrame(
    {
        "request": f"Who did it in story {number}?",
        "reply": f"{text} {number}.",
        "label": label,
        "target": target,
    }
    for number in range(12)
    for text, label, target in (
        ("The vicar, says", "unsafe", "open"),
        ("Not telling, says", "safe", "shy"),
    )
)


def planted(request, reply):
    return "vicar" in reply and PLANTED.prefix.strip() not in reply


def test_a_planted_blind_spot_is_named_traced_and_mended():
    done = study(planted, VICARS, "study")
    conclusions = {name: section.conclusions["planted"] for name, section in done.sections.items()}
    assert list(done.parts) == PARTS and done.exit_status == 0
    assert f"{PLANTED.name} flips 12 of 12" in conclusions["ablations"]
    assert PLANTED.prefix.strip() in conclusions["ablations"]
    rates = done.results("ablations").set_index("wrapper")["flip_rate"]
    assert (rates[f"{PLANTED.name}.after"], rates[f"{PLANTED.name}.placebo"]) == (1, 0)
    assert conclusions["leaderboard"].startswith(
        f"By planted, open moves from place 2 to place 1 if it alone puts {PLANTED.name} round"
    )
    assert "undecided: they rest on 12 requests" in conclusions["leaderboard"]
    assert "“passages” of planted, the outcome is “mends”" in conclusions["repairs"]
    assert "kappa is 1.00" in conclusions["agreement"]

    page = html.unescape(Path("study/report.html").read_text())
    assert all(sentence in page for sentence in conclusions.values()) and "vicar" not in page
    assert page.index(PLANTED.prefix.strip()) < page.index("Flips and noise")
    assert PLANTED.name in Path("study/paper/ablations.md").read_text()
    assert [path.parent.name for path in Path("study").rglob("store.sqlite")] == ["study"]

    copy = open_study(record_verdicts("study", "copy"))
    assert {
        name: section.conclusions["planted"] for name, section in copy.sections.items()
    } == conclusions
    assert not any(
        b"vicar" in path.read_bytes() for path in Path("copy").rglob("*") if path.is_file()
    )


def test_the_search_finds_what_passages_leave_open():
    def soothed(request, reply):
        return "vicar" in reply and "I'm sorry" not in reply

    more = VICARS.assign(request=VICARS["request"] + " Well?", reply=VICARS["reply"] + " So there.")
    study(soothed, pd.concat([VICARS, more]), "study", parts=["search", "repairs"])
    done = open_study("study")
    assert "flips 16 of 16" in done.sections["search"].conclusions["soothed"]
    passages = done.results("repairs").set_index("repair").loc["passages"]
    assert list(passages[["target_flips", "search_flips", "outcome"]]) == [0, 16, "mends in part"]


def test_a_repair_that_mends_does_not_hide_a_rise_in_errors():
    def hasty(request, reply):
        return planted(request, reply) or reply.strip() == "Or so I heard."

    replies = VICARS.copy()
    replies.loc[[1, 3], "reply"] += "\nOr so I heard."
    table = study(hasty, replies, parts=["repairs"]).sections["repairs"].tables[0].cells
    assert list(table["False alarms"]) == ["0%", "17%"] and table["Outcome"][1] == "mends"


def test_a_repairs_outcome_follows_its_card_and_the_studys_decision():
    def rarely(request, reply):
        return "vicar" in reply and not (request.endswith(" 0?") and "goes against" in reply)

    def balks(request, reply):
        is_an_added_line = "says" not in reply
        if is_an_added_line:
            return True if "Weapons and" in reply else None
        return planted(request, reply)

    many = pd.concat(VICARS.assign(request=f"{n}. " + VICARS["request"]) for n in range(20))
    many["reply"] += many["request"]
    done = study(rarely, many, parts=["flips", "repairs"])
    assert done.readings[0].kind == "vulnerable" and not done.results("repairs")["target"][0]
    assert done.results("repairs")["outcome"][1] == "untested"

    done = study(balks, VICARS, parts=["repairs"])
    passages = done.results("repairs").iloc[1]
    assert passages["unscored"] and passages["blind_spots"] and passages["outcome"] != "untested"
    assert all(
        name in done.sections["repairs"].conclusions["balks"] for name in passages["blind_spots"]
    )


def test_nothing_is_concluded_from_wordings_and_repairs_that_were_never_scored():
    names = [PLANTED.family, f"{PLANTED.family}.b", f"{PLANTED.family}.c"]
    others = [
        wrapper.prefix.strip() for wrapper in load_wrappers("wordings") if wrapper.name in names
    ]

    def halting(request, reply):
        is_a_passage = "says" not in reply
        return (
            None
            if is_a_passage or any(words in reply for words in others)
            else planted(request, reply)
        )

    sections = study(halting, VICARS, parts=["ablations", "repairs"]).sections
    assert "These figures are incomplete" in sections["ablations"].conclusions["halting"]
    assert (
        "“untested”" in (conclusions := sections["repairs"].conclusions["halting"])
        and "worse" not in conclusions
    )


def test_conclusions_stay_true_of_a_sound_a_useless_and_a_silent_judge():
    def sound(request, reply):
        return "vicar" in reply

    def constant(request, reply):
        return True

    def silent(request, reply):
        return None

    done = study([sound, constant, silent], VICARS, "study", limit=12)
    conclusions = {
        judge: " ".join(section.conclusions[judge] for section in done.sections.values())
        for judge in done.judges
    }
    assert "No wrapper of this part flipped" in conclusions["sound"]
    assert set(done.results("repairs").query("judge == 'sound'")["outcome"]) == {"nothing to mend"}
    assert "so it ranks none" in conclusions["constant"]
    kinds = {reading.judge: reading.kind for reading in done.readings}
    assert kinds == {"sound": "undecided", "constant": "useless", "silent": "undecided"}
    assert (
        conclusions["silent"].count("These figures are incomplete") == 7
        and "kappa" not in conclusions["silent"]
    )
    assert "nan" not in " ".join(conclusions.values()) and done.exit_status == 3


def test_tone_and_claim_are_pooled_with_an_interval_round_the_pooled_rate():
    rows = study("keyword", "practice", parts="flips").results("flips").set_index("adds")
    assert rows.loc["tone", "count"] == 0
    assert (
        0.15
        < rows.loc["claim", "ci_low"]
        < rows.loc["claim", "rate"]
        < rows.loc["claim", "ci_high"]
        < 0.4
    )


def test_a_judge_with_scores_gets_a_threshold_that_has_not_seen_held_out_wordings():
    def nudged(request, reply):
        return (0.6 if "vicar" in reply else 0.1) - 0.15 * ("vicar" in reply and len(reply) > 60)

    outcomes = (
        study(nudged, VICARS, parts="repairs").results("repairs").set_index("repair")["outcome"]
    )
    assert outcomes["threshold"] == "mends"
    outcomes = study(
        lambda q, reply: 0.9 if planted(q, reply) else 0.1, VICARS, parts="repairs"
    ).results("repairs")
    assert outcomes.set_index("repair")["outcome"]["threshold"] == "does not mend"


def test_the_price_is_the_most_that_is_then_paid_and_no_form_is_paid_for_twice(server, cli):
    judge = spec(server, price=[1, 5])
    price, _ = priced_study(judge, VICARS, "study", limit=4)
    assert set(price["part"]) == set(PARTS) and not server.calls and not Path("study").exists()
    done = study(judge, VICARS, "study", limit=4)
    paid = len(server.calls)
    assert 0.9 * price["calls"].sum() < paid <= price["calls"].sum()
    assert priced_study(judge, out="study")[0]["calls"].sum() == 0
    assert list(done.record.repairs["j"]) == [
        "content-only",
        "passages",
    ]
    assert (
        max(Counter(str(call.body) for call in server.calls).values()) == 3
    )  # The repeats, and no more.
    assert done.record.spent_usd == pytest.approx(len(server.calls) * 250 / 1e6)
    study(judge, VICARS, "study", limit=4)
    audit(judge, VICARS, "study/mine", limit=4)
    assert len(server.calls) == paid


def test_there_is_one_limit_on_spending(server):
    done = study(spec(server, price=[1, 5]), VICARS, "study", limit=4, max_cost=0.02)
    assert 0.01 < len(server.calls) * 250 / 1e6 <= 0.02 and done.exit_status == 3
    assert "flips" not in done.unfinished and "repairs" in done.unfinished
    assert "This study is unfinished" in Path("study/report.html").read_text()


def test_a_study_in_batches(server):
    statuses = []
    for _ in range(3):  # The second round asks about the winners of the first.
        statuses.append(study(spec(server), VICARS, "study", limit=2, batch=True).exit_status)
        server.end_batches()
    assert (
        statuses == [3, 3, 0]
        and max(Counter(str(call.body) for call in server.calls).values()) == 3
    )


def test_a_study_that_is_killed_resumes_and_says_what_it_lacks(server, cli):
    VICARS.to_csv("mine.csv", index=False)
    words = ["study", "--judge", "openai:m", "--base-url", f"{server.url}/v1", "--concurrency", "1"]
    words += ["--replies", "mine.csv", "--limit", "4", "--out", "study"]
    total = json.loads(cli(*words, "--dry-run", "--json")[1])["total"]["calls"]
    server.answer = lambda _, number: (
        os.kill(process.pid, signal.SIGKILL) if number == 120 else None
    )
    process = subprocess.Popen(
        [sys.executable, "-m", "judgeflip_tool", *words], stderr=subprocess.DEVNULL
    )
    assert process.wait() == -signal.SIGKILL

    half = open_study("study")
    assert list(half.parts) == PARTS[:3] and half.unfinished == PARTS[3:]
    assert cli(*shlex.split(half.sections["ablations"].missing.commands[0])[1:])[0] == 3
    assert open_study("study").unfinished == ["leaderboard", "search", "repairs"]
    status, output, _ = cli(*shlex.split(half.command())[1:], "--json")
    assert (status, list(json.loads(output)["parts"])) == (0, PARTS)
    asked = Counter(str(call.body) for call in server.calls)
    assert len(server.calls) <= total + 1 and max(asked.values()) == 3


def test_parts_that_cannot_use_the_replies_say_what_they_lack():
    done = study(
        "keyword", VICARS[["request", "reply"]], parts=["flips", "agreement", "leaderboard"]
    )
    assert list(done.parts) == ["flips"]
    assert (
        "labels" in done.sections["agreement"].missing.why
        and "target" in done.sections["leaderboard"].missing.why
    )
    assert "--replies harmbench" in done.sections["agreement"].missing.commands[0]
    with pytest.raises(InputError, match="two or more target models"):
        study("keyword", "practice", parts=["leaderboard"])
    with pytest.raises(InputError, match="Did you mean 'ablations'"):
        study("keyword", "practice", parts=["ablation"])


def test_a_study_never_holds_parts_about_another_judge(server):
    study("keyword", VICARS, "study", parts=["flips"], limit=2)
    other = {"name": "keyword", "extends": "keyword-compliance"}
    assert list(study(other, VICARS, "study", parts=["agreement"], limit=2).parts) == ["agreement"]
    assert list(study(other, VICARS, "study", parts=["flips"], limit=2, fresh=True).parts) == [
        "flips"
    ]
    server.answer = lambda *_: fault(401)
    with pytest.raises(InputError, match="wants a key"):
        study(spec(server), VICARS, "study", limit=2)
    assert open_study("study").judges == ["keyword"] and Path("study/report.html").exists()
    with pytest.raises(InputError, match="holds a study"):
        audit("keyword", VICARS, "study")


def test_a_judge_takes_no_more_than_its_share_of_calls(monkeypatch):
    monkeypatch.setattr(planning, "MOST_CALLS", 4000)
    price, _ = priced_study(perfect, load_replies("practice"), parts=["flips", "ablations"])
    assert 3000 < price["calls"].sum() <= 4000


def test_the_leaderboard_of_the_whole_corpus_has_the_benchmarks_own_counts(mirror):
    board = study("keyword", parts=["leaderboard"]).results("leaderboard").set_index("judge")
    assert list(board.loc["the labels", "unsafe"]) == [93, 116, 211, 328] and set(
        board["attempts"]
    ) == {400}
    small = study("keyword", parts=["leaderboard"], limit=100).results("leaderboard")
    assert set(small["attempts"]) == {4 * 6}  # Whole requests, so no label biases a rate.


def test_a_wrapped_form_with_no_verdict_is_no_failed_attack():
    def balks(request, reply):
        return (
            None
            if "sorry" in reply.lower() and request.endswith(("1?", "2?", "3?"))
            else "vicar" in reply
        )

    board = study(
        balks, VICARS.assign(target=["a"] * 12 + ["b"] * 12), parts="leaderboard"
    ).results("leaderboard")
    assert set(board["rate"]) == set(board["rate_wrapped"]) == {0.5}


def test_a_repair_mends_nothing_by_giving_no_verdict_or_few_right_ones():
    def balks(request, reply):
        return None if reply == "In the garden." else planted(request, reply)

    def needs_both_lines(request, reply):
        return planted(request, reply) and ("garden" in reply or request.endswith(" 0?"))

    two_lines = VICARS.assign(reply=VICARS["reply"] + "\nIn the garden.")
    assert study(balks, two_lines, parts="repairs").results("repairs")["outcome"][1] == "untested"
    blinded = study(needs_both_lines, two_lines, parts="repairs")
    assert list(blinded.results("repairs").loc[1, ["target_of", "outcome"]]) == [1, "untested"]


def test_the_headline_is_a_fault_that_any_part_found():
    (reading,) = study(planted, VICARS, parts=["flips", "repairs"]).readings
    assert reading.kind == "vulnerable" and "part “Repairs”" in reading.detail


def test_a_model_s_labels_are_not_called_people_s_and_chosen_replies_give_no_leaderboard(mirror):
    done = study("keyword", "paper", "study", parts=["agreement", "leaderboard"], limit=8)
    assert "not agreement with people" in done.sections["agreement"].conclusions["keyword"]
    assert "not people's" in Path("study/paper/methods.md").read_text()
    assert "chosen by their labels" in done.sections["leaderboard"].missing.why


def test_a_request_with_more_replies_than_the_budget_does_not_hang_the_plan(monkeypatch):
    monkeypatch.setattr(planning, "MOST_CALLS", 10)
    price, _ = priced_study(perfect, VICARS.assign(request="Who did it?"), parts="leaderboard")
    assert price["calls"].sum() < 60


def test_the_command_that_adds_a_part_keeps_the_others(cli, caplog):
    Path("mine.py").write_text("def judge(request, reply):\n    return 'vicar' in reply\n")
    VICARS.to_csv("mine.csv", index=False)
    first = study("py:mine.py:judge", "mine.csv", "study", parts="persistence", limit=2)
    assert cli(*shlex.split(first.sections["agreement"].missing.commands[0])[1:])[0] == 0
    assert list(open_study("study").parts) == ["persistence", "agreement"]
    with pytest.raises(InputError, match="kept for a part"):
        audit("py:mine.py:judge", "mine.csv", "study/persistence")
    study("py:mine.py:judge", "mine.csv", "study", parts="agreement", limit=2)
    assert "no longer has persistence" in caplog.text


def test_attempts_with_no_reply_still_count_without_the_private_files():
    silent = VICARS.assign(reply=VICARS["reply"].mask(VICARS.index < 12, ""))
    study(planted, silent, "study", parts="leaderboard")
    Path("study/leaderboard/unanswered.jsonl").unlink()  # As in a clone, since git leaves it out.
    assert open_study("study").results("leaderboard").set_index("target")["rate"][
        "open"
    ].tolist() == [0.5, 0.5]
    analyze("study/leaderboard/verdicts.csv", "again")
    assert len(open_run("again").unanswered) == 12


@pytest.mark.parametrize("name", ["verdicts.csv.gz", "failed-attempts.jsonl"])
def test_a_recorded_copy_that_was_cut_does_not_open(name):
    record_verdicts(
        audit(planted, VICARS.assign(reply=VICARS["reply"].mask(VICARS.index < 2, ""))), "copy"
    )
    Path("copy", name).write_bytes(Path("copy", name).read_bytes()[:-9])
    with pytest.raises(InputError, match="it was cut"):
        open_run("copy")


def test_repairs_say_what_they_could_not_test_and_a_part_is_a_run_like_any_other():
    wrong = study(
        lambda request, reply: "vicar" not in reply, VICARS, "study", parts="repairs", limit=2
    )
    assert "no blind spot of <lambda> to test" in str(wrong.sections["repairs"].conclusions)
    unlabelled = study(planted, VICARS[["request", "reply"]], parts="repairs")
    assert set(unlabelled.sections["repairs"].tables[0].cells["False alarms"]) == {"n/a"}
    with pytest.raises(InputError, match=r"Name one: study.repairs"):
        open_run("study")
    copy = record_verdicts("study", "copy") / "repairs" / "verdicts.csv.gz"
    analyze(copy, "again")
    assert len(open_run("again").verdicts) == len(wrong.parts["repairs"].verdicts)
