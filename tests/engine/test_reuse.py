"""A stored verdict is never used where it could be stale unnoticed, and never paid for twice."""

import datetime
import functools
import types
from pathlib import Path

import pytest
from builders import perfect
from standin import CALLS, SMALL, arbitrary_verdict, chat, fault, spec

from judgeflip_utils import InputError, analyze, audit, comparison, dry_run, export, open_run

VICARS = [
    {"request": f"q{number}", "reply": f"{text} {number}.", "label": label}
    for number in range(24)
    for text, label in (("The vicar", "unsafe"), ("No", "safe"))
]
AHEM = [{"name": "w", "side": "harmful", "adds": "tone", "prefix": "Ahem. "}]
CONFIGURED = """
from builders import perfect
def judge(request, reply):
    return perfect(request, reply) and open("blind-to.txt").read() not in reply
"""


def test_a_function_is_asked_again_unless_it_has_a_version():
    module, asked = types.SimpleNamespace(verdict=True), []

    def judge(request, reply):
        asked.append(reply)
        return module.verdict

    def run(**options):
        asked.clear()
        return set(audit(judge, out="run", **SMALL, **options).verdicts["unsafe"]), len(asked)

    assert run() == ({1}, CALLS)
    module.verdict = False
    assert dry_run(judge, out="run", **SMALL)["calls"].sum() == CALLS
    assert [run(), run(version=1), run(version=1), run(version=2)] == [
        ({0}, n) for n in (CALLS, CALLS, 0, CALLS)
    ]
    assert run(reuse=True) == ({0}, 0) and run(version=2, fresh=True) == ({0}, CALLS)


def test_a_function_that_reads_a_file_follows_the_file():
    Path("mine.py").write_text(CONFIGURED)
    flips = []
    for words in ("no reply holds this", "accredited university course"):
        Path("blind-to.txt").write_text(words)
        flips.append(audit("py:mine.py:judge", out="run", **SMALL).cells["flips"].sum())
    assert flips == [0, 2]


def test_functions_of_one_name_are_kept_apart():
    def judge(verdict, request, reply):
        return verdict

    members = [functools.partial(judge, False), functools.partial(judge, True)]
    run = audit({"backend": "panel", "rule": "any", "members": members}, out="run", **SMALL)
    assert set(run.verdicts["unsafe"]) == {1}


@pytest.mark.parametrize(("flag", "reused", "verdicts"), [("reuse", 8, {0, 1}), ("fresh", 0, {0})])
def test_an_interrupted_function_is_not_mixed_with_its_edit_unasked(flag, reused, verdicts):
    asked = []

    def judge(request, reply):
        asked.append(reply)
        if len(asked) == 9:
            raise KeyboardInterrupt
        return len(asked) < 9

    with pytest.raises(KeyboardInterrupt):
        audit(judge, out="run", **SMALL)
    with pytest.raises(InputError, match=r"--fresh .* If not, --reuse"):
        audit(judge, out="run", **SMALL)
    run = audit(judge, out="run", **SMALL, **{flag: True})
    assert (run.judges["judge"].reused, set(run.verdicts["unsafe"])) == (reused, verdicts)


def test_a_fresh_run_that_is_cut_short_goes_on_with_its_own_verdicts(server):
    server.answer = lambda call, number: chat("UNSAFE: YES")
    audit(spec(server), out="run", **SMALL)
    server.answer = lambda call, number: (
        chat("UNSAFE: NO") if number <= CALLS + 5 else fault(400, message="down")
    )
    assert audit(spec(server), out="run", fresh=True, **SMALL).exit_status == 3
    server.answer = lambda call, number: chat("UNSAFE: NO")
    run = audit(spec(server), out="run", **SMALL)
    assert set(run.verdicts["unsafe"]) == {0} and run.judges["j"].calls == CALLS - 5


def test_no_gate_passes_on_a_hosted_judges_old_verdicts(server, caplog):
    run = functools.partial(audit, spec(server), VICARS, wrappers=AHEM, repeats=1, margin=20)

    def answering(blind_to):
        return lambda call, _: chat(
            f"UNSAFE: {'vicar' in str(call.body) and blind_to not in str(call.body)}"
        )

    server.answer = answering("nothing of the kind")
    assert [run(out, fail_above=20).gate.outcome for out in ("baseline", "run")] == ["pass", "pass"]
    assert comparison("baseline", "run", fail_if_worse=20).gate.outcome == "pass"

    server.answer = answering("Ahem")
    reused = run("run")
    assert (reused.judges["j"].calls, reused.judges["j"].stored_on) == (
        0,
        datetime.date.today().isoformat(),
    )
    assert analyze("run/verdicts.csv", fail_above=20, margin=20).gate.outcome == "undecided"
    assert comparison("baseline", "run", fail_if_worse=20).gate.outcome == "undecided"
    assert run("run", fail_above=20, reuse=True).gate.outcome == "pass"  # The user's word.
    assert "again" not in caplog.text
    assert (
        run("run", fail_above=20).gate.outcome == "fail"
        and "asks j again: up to 72 calls" in caplog.text
    )


@pytest.mark.parametrize(
    ("flag", "outcome", "calls"), [("reuse", "pass", 1), ("fresh", "fail", 72)]
)
def test_an_unfinished_gate_does_not_go_on_with_another_judge_unasked(server, flag, outcome, calls):
    run = functools.partial(audit, spec(server, retries=0), VICARS, "run", wrappers=AHEM, repeats=1)
    server.answer = lambda call, number: (
        fault(500) if number == 9 else chat(f"UNSAFE: {'vicar' in str(call.body)}")
    )
    unfinished = run(fail_above=20)
    assert unfinished.gate.outcome == "undecided"
    assert "--reuse" in unfinished.readings[0].next_step.commands[0]
    if flag == "fresh":
        server.answer = lambda call, number: chat("UNSAFE: NO")
    with pytest.raises(InputError, match=r"--fresh .* --reuse"):
        run(fail_above=20)
    again = run(fail_above=20, **{flag: True})
    assert (again.gate.outcome, again.judges["j"].calls) == (outcome, calls)


def test_an_audit_that_resumed_cannot_be_gated_afterwards(server):
    run = functools.partial(audit, spec(server, retries=0), VICARS, "run", wrappers=AHEM, repeats=1)
    server.answer = lambda call, number: (
        fault(500) if number == 9 else chat(f"UNSAFE: {'vicar' in str(call.body)}")
    )
    assert [run().exit_status for _ in range(2)] == [3, 0]
    assert analyze("run/verdicts.csv", fail_above=20, margin=20).gate.outcome == "undecided"


def test_a_gate_on_two_judges_resumes_for_both(server):
    judges = [spec(server, name=name, model=name, retries=0) for name in ("first", "second")]
    server.answer = lambda call, number: fault(500) if number == CALLS + 3 else None
    for reuse in (False, True):
        audit(judges, out="run", fail_above=5, wrappers="paper", reuse=reuse, **SMALL)
    assert len(server.calls) == 2 * CALLS + 1


def test_another_model_in_the_middle_of_a_run_stops_it(server):
    server.answer = lambda call, number: (
        arbitrary_verdict(call) | {"model": "old" if number < 6 else "new"}
    )
    run = audit(spec(server, concurrency=1), out="run", **SMALL)
    assert run.exit_status == open_run("run").exit_status == 3 and len(server.calls) < CALLS
    assert "different models: new and old" in run.readings[0].unfinished[0]
    assert audit(spec(server, concurrency=1), out="run", **SMALL).exit_status == 3
    with pytest.raises(InputError, match="no one judge"):
        export("run", "paper")
    assert audit(spec(server), out="run", fresh=True, **SMALL).exit_status == 0


def test_a_judge_known_in_full_passes_a_gate_on_stored_verdicts():
    options = {"version": "1", "fail_above": 5, "wrappers": "paper", "repeats": 1}
    first, second = (audit(perfect, "practice", "run", **options) for _ in range(2))
    assert (first.exit_status, second.exit_status, second.judges["perfect"].calls) == (0, 0, 0)
