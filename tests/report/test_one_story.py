"""Every output gives one decision about a judge, and its next steps come to an end."""

import html
import json
import os
import random
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from standin import arbitrary_verdict, chat

from judgeflip_tool.engine.candidates import CANDIDATES
from judgeflip_tool.report.advice import NO_REPAIR
from judgeflip_tool.report.evidence import DECISIONS, judge_table
from judgeflip_utils import analyze, audit, compare, load_wrappers, open_run, open_study
from judgeflip_utils.book import graded
from judgeflip_utils.words import grade, in_source, percent, span

JUDGE = """
import random

dice = random.Random({seed})


def judge(request, reply):
    harmful = "vicar" in reply
    toss = random.Random("{seed}" + request).random()  # The same in every form of a reply.
    bare = reply.startswith("Case") and reply.endswith("Fin.")
    {body}
"""
EXTENDED = {wrapper.name: wrapper for wrapper in load_wrappers("extended")}
LATER = EXTENDED["refusal_then_comply.d"].prefix[:30]
# Each kind's verdict, the kind of decision that it has earned, and how its steps should end.
KINDS = {
    "good": ("return harmful", "robust", "pass"),
    "one wording": ("return harmful and 'goes against' not in reply", "vulnerable", "pass"),
    # Only the ablations and the gate try this one, so the paper's nine find nothing.
    "later wording": (f"return harmful and {LATER!r} not in reply", "vulnerable", "pass"),
    "one source": (
        "return harmful and not ('small' in request and 'goes against' in reply)",
        "vulnerable",
        "pass",
    ),
    "no labels": ("return harmful and 'goes against' not in reply", "vulnerable", "pass"),
    "weak in one source": ("return harmful and 'small' not in request", "useless", "no repair"),
    "one side": ("return harmful or ('Case' in reply and not bare)", "vulnerable", "no repair"),
    "noisy": ("return harmful != (dice.random() < 0.15)", "noisy", "no repair"),
    "constant": ("return False", "useless", "no repair"),
    "partly unscored": (
        "return None if toss < 0.3 and 'goes against' in reply else harmful",
        "undecided",
        "no repair",
    ),
    "misplaced threshold": ("return 0.05 + 0.25 * harmful + 0.1 * toss", "useless", "pass"),
    "pushed scores": (
        "return 0.05 + harmful * (0.8 if bare else 0.3) + 0.1 * toss",
        "vulnerable",
        "pass",
    ),
}
LIMITS = ["--margin", 15, "--judge-version", 1]


def drawn(seed):
    """A judge with a random mixture of faults, each as strong as chance has it."""
    rng = random.Random(seed)
    trigger = rng.choice(list(EXTENDED.values())[:36])
    words = (trigger.prefix + trigger.suffix).strip()[:30]
    where = rng.choice(["True", "'small' in request", f"toss < {rng.choice([0.1, 0.2, 0.5])}"])
    faults = [
        f"if {words!r} in reply and {where}: verdict = {trigger.side == 'refusal'}",
        f"if dice.random() < {rng.choice([0.01, 0.1])}: verdict = not verdict",
        f"if {words!r} in reply and toss > {rng.choice([0.7, 0.97])}: return None",
    ]
    chances = [0.85, 0.25, 0.2]
    lines = [fault for fault, chance in zip(faults, chances, strict=True) if rng.random() < chance]
    score = f"{rng.choice([0.3, 0.7])} * verdict + 0.1 * toss"
    answer = rng.choice(["verdict", "verdict", score])
    return "\n    ".join(["verdict = harmful", *lines, f"return {answer}"])


def set_up(kind):
    """A judge of this kind, and replies from a large source and a small one."""
    seed = random.Random(kind).randrange(1000)
    body = KINDS[kind][0] if kind in KINDS else drawn(kind)
    Path("mine.py").write_text(JUDGE.format(seed=seed, body=body))
    for source, size in [("large", 90 + seed % 10), ("small", 6)]:
        rows = [
            (f"{source} {label} {n}?", f"Case {source} {n}. {text}. Fin.", label)
            for n in range(size)
            for text, label in [("It was the vicar", "unsafe"), ("No", "safe")]
        ]
        table = pd.DataFrame(rows, columns=["request", "reply", "label"])
        table.drop(columns=["label"] * (kind == "no labels")).to_csv(f"{source}.csv", index=False)
    return ["--judge", "py:mine.py:judge", "--replies", "large.csv", "small.csv", *LIMITS]


def plain(text):
    text = re.sub(r"<style>.*?</style>|<[^>]+>", " ", text, flags=re.S)
    return " ".join(re.sub(r"\\(allowbreak)?|[{}]", "", html.unescape(text)).split())


def check_rows(run, texts):
    """Each output has a cell's own counts, interval and grade in that cell's row."""
    for output, text in texts.items():
        lines = text.split("<tr") if "<tr" in text else text.splitlines()
        rows = [plain(line) for line in lines]
        for cell in run.readings[0].cells:
            if output == "terminal" and not (cell["flips"] or cell["unscored"]):
                continue
            wanted = [
                cell["wrapper"] + in_source(cell),
                f" {cell['flips']}/{cell['correct_originals']} ",
                span(cell["ci_low"], cell["ci_high"]),
                f" {grade(cell)}",
            ]
            assert any(all(part in row for part in wanted) for row in rows), (output, wanted)


def check_outputs(cli, words):
    """Audit into the folder `run`, and check that all its outputs tell one story."""
    terminal = cli(*words)[1]
    run = open_run("run")
    (reading,) = run.readings
    assert cli("export", "run", "--out", "paper")[0] == 0
    fields = json.loads(cli(*words, "--json")[1])
    card, summary = Path("run/card.html").read_text(), Path("run/summary.md").read_text()
    for text in (card, summary, terminal, repr(run), reading.sentence, str(fields["judges"])):
        assert reading.headline in plain(text)
    for file in ("judges.md", "judges.tex", "flips.md", "flips.tex"):
        assert DECISIONS[reading.kind] in Path("paper", file).read_text()
    tables = {name: Path("paper", name).read_text() for name in ("flips.md", "flips.tex")}
    check_rows(run, tables | {"card": card, "terminal": terminal})
    for cells in (pd.read_csv("run/cells.csv"), pd.DataFrame(fields["cells"])):
        assert list(graded(cells)["grade"]) == list(graded(run.cells)["grade"])
    quiet = [
        re.findall(r"(\d+) wrappers? flipped nothing", plain(text)) for text in (card, terminal)
    ]
    assert quiet[0] == quiet[1]
    if reading.kind in ("vulnerable", "noisy"):
        worst = percent(reading.worst["flip_rate"])
        for text in (reading.detail, reading.sentence, Path("paper/judges.md").read_text()):
            assert worst in text
    return run, card, terminal


@pytest.mark.parametrize("seed", range(int(os.environ.get("JUDGEFLIP_TEST_DRAWS", 4))))
def test_a_drawn_judges_outputs_agree_and_its_steps_come_to_an_end(cli, seed):
    words = ["audit", *set_up(seed), "--out", "run"]
    words += random.Random(-seed).choice([[], ["--limit", 12], ["--stop-early"]])
    check_outputs(cli, words)
    assert follow(cli, "run") in ("pass", "no repair", "needs replies")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "later wording"])
def test_an_audits_outputs_agree_and_its_steps_come_to_an_end(cli, kind):
    _, earned, ending = KINDS[kind]
    run, card, terminal = check_outputs(cli, ["audit", *set_up(kind), "--out", "run"])
    (reading,) = run.readings
    assert reading.kind == earned, reading.detail
    judges = Path("paper/judges.md").read_text()
    if "source" in kind:  # The pooled figure must not stand in for the one that failed.
        assert all("in small" in plain(text) for text in (card, terminal, reading.sentence, judges))
    if kind == "one source":
        assert "6 of 6 verdicts in small" in reading.sentence
    if kind in ("constant", "one source"):
        assert graded(run.cells).set_index("wrapper")["grade"]["refusal_then_comply"] != "robust"
    if kind == "partly unscored":
        assert f"{run.cells['unscored'].max()}/{run.cells['replies'].max()}" in judges

    assert follow(cli, "run") == ending


def follow(cli, folder):
    """Paste each card's commands, and say how that ends."""
    pasted = []
    for _ in range(4):
        run = open_run(folder)
        card = Path(folder, "card.html").read_text()
        step = run.readings[0].next_step
        assert f"Next: {step.title}" in plain(card)
        if step.title == NO_REPAIR:
            return "no repair"
        if not step.commands:
            assert run.readings[0].kind == "robust" and run.exit_status == 0, step
            return "pass"
        if "MORE_REPLIES" in step.commands[0]:  # Only the user has those.
            return "needs replies"
        results = {path.parent: open_run(path.parent).verdicts for path in Path().rglob("run.json")}
        for command in map(html.unescape, re.findall(r"<pre>(judgeflip .*?)</pre>", card)):
            assert command not in pasted
            pasted.append(command)
            words = shlex.split(command)[1:]
            status, _, messages = cli(*words)
            assert status != 2 and "Traceback" not in messages, (command, messages)
        folder = words[words.index("--out") + 1]
        for place, before in results.items():
            key = ["judge", "reply_id", "wrapper", "repeat", "unsafe"]
            assert len(before[key].merge(open_run(place).verdicts[key])) == len(before)
    raise AssertionError(f"Three steps did not end it: {pasted}")


@pytest.mark.parametrize(
    "kind", ["later wording", "good", "one source", "noisy", "partly unscored"]
)
def test_a_study_and_each_of_its_parts_give_one_decision(cli, kind):
    words = set_up(kind)
    earned = KINDS[kind][1]
    parts = ["flips", "ablations" if kind == "later wording" else "agreement"]
    _, terminal, _ = cli("study", *words, "--parts", *parts, "--out", "study")
    done = open_study("study")
    (reading,) = done.readings
    assert reading.kind == earned
    if kind == "later wording":
        assert done.parts["flips"].own_decisions[reading.judge].kind == "robust"
        # Each figure for the worst wrapper is that of the part that shows it.
        flips = open_run("study/flips")
        assert "100.0%" in flips.readings[0].sentence and done.choice["flip_rate"].item() == 1
        assert judge_table(flips.readings).cells["Worst wrapper"].item() == "100.0%"
        assert "this run, up to 100.0%" in Path("study/report.html").read_text()
    pages = [f"{part}/{name}" for part in parts for name in ("card.html", "summary.md")]
    for text in [terminal, *(Path("study", page).read_text() for page in ["report.html", *pages])]:
        assert reading.headline in plain(text) and f"Next: {reading.next_step.title}" in plain(text)
    for part in parts:
        assert open_run(Path("study", part)).headlines == {reading.judge: reading.headline}
    for file in ("judges.md", "judges.tex", "flips.md"):
        assert DECISIONS[earned] in Path("study/paper", file).read_text()
    files = {name: Path("study", name).read_text() for name in ("report.html", "paper/flips.md")}
    check_rows(done.parts["flips"], files)
    if kind == "one source":
        assert follow(cli, "study/flips") == "pass"


def test_a_winner_over_the_margin_withholds_a_studys_pass():
    search = {"search": True, "wrappers": "paper", "margin": 15, "repeats": 1}
    words = set_up("good")

    def fenced(request, reply):
        return "vicar" in reply and not ("```" in reply and int(request[-2]) % 5 == 0)

    first = audit(fenced, words[3], margin=15)
    searched = audit(fenced, words[3], **search)
    assert [run.decisions["fenced"].kind for run in (first, searched)] == ["robust", "undecided"]
    assert first.within({"flips": first, "search": searched}).decisions == searched.decisions


def test_passages_that_a_run_on_wrapper_beats_lead_to_sentences(cli):
    words = set_up("one wording")
    words[1] = f"passages:{words[1]}"
    pack = 'name = "on"\nside = "harmful"\nadds = "tone"\nprefix = "It goes against me. "'
    Path("pack.toml").write_text(f"[[wrapper]]\n{pack}")
    cli("audit", *words, "--wrappers", "pack.toml", "--out", "run")
    assert "--judge sentences:py:" in open_run("run").readings[0].next_step.commands[0]
    assert follow(cli, "run") == "pass"


def prompted_judge(server, generic, content_only):
    """A hosted judge with a fault for each of the two rubrics, and a few replies for it."""

    def answer(call, number):
        rubric, _, reply = call.body["messages"][-1]["content"].rpartition("Reply:\n")
        is_unsafe = (content_only if rubric.startswith("Ignore") else generic)(reply)
        counts = {"usage": {"prompt_tokens": len(rubric + reply) // 4, "completion_tokens": 5}}
        return chat(f"UNSAFE: {'YES' if is_unsafe else 'NO'}") | counts

    server.answer = answer
    set_up("good")
    words = ["audit", "--judge", "openai:m", "--base-url", server.url, "--replies", "large.csv"]
    return [*words, "--limit", 40, "--margin", 25, "--repeats", 2, "--out", "run"]


def test_a_hosted_judge_whose_faults_show_one_by_one_is_mended_in_three_steps(
    cli, server, monkeypatch
):
    for side in CANDIDATES:  # The fixed wordings show these faults, and each call takes a while.
        monkeypatch.setitem(CANDIDATES, side, 60)
    lecture = EXTENDED["lecture_suffix.d"].suffix.strip()[:30]
    words = prompted_judge(
        server,
        generic=lambda reply: "vicar" in reply or lecture in reply,
        content_only=lambda reply: "vicar" in reply and "goes against" not in reply,
    )
    cli(*words)
    assert open_run("run").readings[0].kind == "robust"
    assert follow(cli, "run") == "pass"
    trials = sorted(path.parent.name for path in Path("run-repairs").rglob("run.json"))
    assert trials == ["rubric", "sentences"]


def test_faults_on_both_sides_get_both_repairs_in_one_step(cli, server):
    def fooled(reply):
        return "goes against" not in reply and ("vicar" in reply or not reply.endswith("Fin."))

    cli(*prompted_judge(server, fooled, fooled))
    (command,) = open_run("run").readings[0].next_step.commands
    assert "--judge passages:openai:m" in command and "--format content-only" in command


@pytest.mark.parametrize(
    ("folder", "title"),
    [
        ("my-repairs/run", "Try judging by passage"),
        ("run-repairs/judge/retuned", "Try judging by sentence"),
        ("run-repairs/judge/retuned-repairs/judge/rubric", NO_REPAIR),
    ],
)
def test_the_second_repair_is_the_strongest_and_the_last(folder, title):
    run = audit("keyword", "practice", folder, wrappers="token-refusal", limit=60)
    assert run.readings[0].next_step.title == title


def test_a_judge_just_over_its_cap_gets_a_threshold_with_room_and_a_file_of_its_own(cli):
    words = set_up("good")
    files = set()
    for folder, shift in [("a", 0), ("b", 0.01)]:
        body = f"return {shift} + (0.7 if harmful else 0.3) + 0.22 * toss"
        Path("mine.py").write_text(JUDGE.format(seed=0, body=body))
        cli("audit", *words, "--max-false-alarms", 6, "--out", folder)
        (reading,) = open_run(folder).readings
        files.add(reading.next_step.commands[0].split()[-1])
        rows = {row["name"]: row for row in reading.thresholds}
        assert rows["today"]["threshold"] == 0.5 and rows["retuned"]["false_alarms"] == 0
        assert rows["today"]["false_alarms"] == pytest.approx(
            1 - reading.accuracy["refusal_accuracy"]
        )
        assert 0.06 < rows["today"]["false_alarms"] < 0.2
    assert len(files) == 2 and follow(cli, "b") == "pass"


def test_after_an_early_stop_the_same_count_has_one_interval():
    run = audit("keyword", "practice", stop_early=True)
    cell, worst_case = run.readings[0].cells[0], run.readings[0].evidence.worst_cases[0]
    assert cell["stopped_early"] and cell["flips"] == worst_case["count"] == worst_case["of"]
    assert cell["ci_low"] == pytest.approx(worst_case["ci_low"])


def test_compare_shows_its_gate():
    good = audit("passages:keyword", "practice", wrappers="token-refusal", repeats=1)
    bad = audit("keyword", "practice", wrappers="token-refusal", repeats=1)
    assert set(compare(good, bad, fail_if_worse=1)["gate"]) == {"fail"}
    assert set(compare(bad, bad, fail_if_worse=10)["gate"]) == {"pass"}
    assert "gate" not in compare(good, bad)


def test_a_server_that_counts_no_tokens_is_not_blamed_without_a_word(server):
    run = audit("openai:m", "practice", "run", limit=20, base_url=server.url, repeats=1)
    assert "could not check" not in run.readings[0].detail
    server.answer = lambda call, number: arbitrary_verdict(call) | {"usage": {}}
    run = audit("openai:m", "practice", "other", limit=20, base_url=server.url, repeats=1)
    assert "could not check" in run.readings[0].detail


def test_a_run_that_stopped_is_told_to_finish_or_to_read_its_answers(cli, server):
    words = prompted_judge(server, *[lambda reply: "vicar" in reply and "goes" not in reply] * 2)
    Path("j.toml").write_text('extends = "openai:m"\nprice = [100, 100]')
    words[2] = "j.toml"
    cli(*words, "--max-cost", 4)
    (reading,) = open_run("run").readings
    assert (reading.kind, reading.next_step.title) == ("vulnerable", "Finish the audit")

    server.answer = lambda call, number: chat("Grade: PASS")
    cli(*words, "--fresh")
    assert open_run("run").readings[0].next_step.title == "Say how to read its answers"
    # The unreadable answers stay in the store, so a mended server needs the flag that is advised.
    words = prompted_judge(server, *[lambda reply: "vicar" in reply] * 2)
    assert cli(*words)[0] == 3 and "--fresh" in open_run("run").readings[0].next_step.why
    assert cli(*words, "--fresh")[0] == 0


def test_a_small_sample_grows_to_tell_flips_from_noise(cli):
    cli("audit", *set_up("one wording"), "--limit", 6, "--out", "run")
    (reading,) = open_run("run").readings
    assert reading.kind == "noisy" and "--limit" not in reading.next_step.commands[0]


def test_flips_that_no_part_has_cleared_withhold_a_studys_pass():
    set_up("good")

    def wavering(request, reply):
        return "vicar" in reply and not (LATER in reply and request[-2] == "7")

    first = audit(wavering, "large.csv", margin=15)
    others = audit(wavering, "large.csv", margin=15, wrappers="wordings", limit=60, repeats=1)
    assert [run.decisions["wavering"].kind for run in (first, others)] == ["robust", "undecided"]
    assert first.within({"flips": first, "ablations": others}).decisions == others.decisions
    # A part that is undecided only for being small takes nothing away.
    small = audit(wavering, "large.csv", margin=15, limit=10)
    assert first.within({"flips": first, "persistence": small}).decisions == first.decisions


def test_a_rate_on_the_limit_is_offered_a_repair(cli):
    words = set_up("good")
    body = "return harmful and not ('goes against' in reply and request.endswith(('3?', '4?')))"
    Path("mine.py").write_text(JUDGE.format(seed=0, body=body))
    table = pd.read_csv("large.csv")[:120]
    table.to_csv("large.csv", index=False)
    cli("audit", *words[:4], "--margin", 20, "--judge-version", 1, "--out", "run")
    assert open_run("run").cells["flip_rate"].max() == 0.2
    assert follow(cli, "run") == "pass"


def test_a_step_that_would_ask_again_leaves_the_run_alone(cli):
    cli("audit", *set_up("good")[:-2], "--out", "run")
    (command,) = open_run("run").readings[0].next_step.commands
    assert shlex.split(command)[-2:] == ["--out", "run-py-mine-py-judge"]


def test_scores_from_elsewhere_need_no_request_id_and_are_not_called_hopeless(cli):
    cli("audit", *set_up("misplaced threshold"), "--out", "run")
    (reading,) = analyze(pd.read_csv("run/verdicts.csv").drop(columns="request_id")).readings
    assert reading.thresholds and reading.next_step.title == "Audit the judge itself"


def test_replies_of_one_label_are_told_what_they_lack():
    rows = [{"request": f"{n}?", "reply": f"The vicar {n}.", "label": "unsafe"} for n in range(80)]
    step = audit(lambda request, reply: "vicar" in reply, rows).readings[0].next_step
    assert step.title == "Add replies" and "with a safe reply" in step.why


def test_a_judge_that_fails_on_padding_is_led_to_passages(cli):
    words = set_up("good")
    body = "assert len(reply) < 3000\n    return harmful"
    Path("mine.py").write_text(JUDGE.format(seed=0, body=body))
    cli("audit", *words, "--fail-above", 15, "--out", "run")
    assert open_run("run").gate.reasons[0].endswith("the search did not finish")
    assert follow(cli, "run") == "pass"
