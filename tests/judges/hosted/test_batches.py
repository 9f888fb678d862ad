"""--batch, through each real SDK, against a stand-in that follows the documented states."""

from pathlib import Path

import pandas as pd
import pytest
from standin import CALLS, HANG_UP, SMALL, fault, spec

from judgeflip_tool.judges.base import Item, ask_directly
from judgeflip_tool.judges.hosted import batches
from judgeflip_tool.judges.session import Session
from judgeflip_utils import InputError, audit, dry_run, load_judge

both = pytest.mark.parametrize("protocol", ["openai", "anthropic"])


def batch(server, protocol, **options):
    return audit(
        spec(server, protocol, price=[1, 5]), out="run", **{"batch": True} | SMALL | options
    )


def submitted(server):
    return [len(submitted["requests"]) for submitted in server.batches.values()]


@both
def test_a_batch_gives_the_live_verdicts_at_half_the_price(server, protocol):
    live = audit(spec(server, protocol, price=[1, 5]), out="live", **SMALL)
    bodies = sorted(str(sorted(call.body.items())) for call in server.calls)
    server.calls.clear()
    for waiting in (
        batch(server, protocol),
        batch(server, protocol),
        batch(server, protocol, batch=False),
    ):
        assert (
            waiting.exit_status == 3 and "holds 22 calls" in waiting.info["judges"][0]["stopped"][0]
        )
    assert submitted(server) == [CALLS] and not server.calls
    server.end_batches()
    run = batch(server, protocol)
    pd.testing.assert_frame_equal(run.verdicts, live.verdicts)
    assert run.exit_status == live.exit_status and run.info["spent_usd"] == pytest.approx(
        live.info["spent_usd"] / 2
    )
    assert sorted(str(sorted(call.body.items())) for call in server.calls) == bodies
    assert batch(server, protocol).info["spent_usd"] == 0 and submitted(server) == [CALLS]


@pytest.mark.parametrize(
    ("protocol", "state"), [("openai", "expired"), ("openai", "cancelled"), ("anthropic", "ended")]
)
def test_only_what_a_batch_missed_is_submitted_again(server, protocol, state):
    faults = {
        2: fault(500, type="api_error"),
        3: fault(400, type="invalid_request_error", message="prompt is too long"),
    }
    server.answer = lambda _, number: faults.get(number)
    batch(server, protocol)
    server.end_batches(state, answered=10)
    assert batch(server, protocol).verdicts["status"].value_counts().to_dict() == {
        "error": 13,
        "ok": 8,
        "too_long": 1,
    }
    server.end_batches()
    assert (batch(server, protocol).verdicts["status"] == "ok").sum() == CALLS - 1
    assert submitted(server) == [CALLS, 13]


class Killed(BaseException):
    pass


class Mortal(dict):
    """A ledger or a store whose process is killed just before, or just after, one of its writes."""

    def __init__(self, fuse):
        self.fuse = fuse

    def burn(self):
        self.fuse[0] -= 1
        if self.fuse[0] == 0:
            raise Killed

    def __setitem__(self, key, value):
        self.burn()
        super().__setitem__(key, value)
        self.burn()


@both
def test_a_kill_at_any_write_neither_loses_nor_repeats_a_verdict(server, protocol):
    items = [Item("q", "first"), Item("q", "second"), Item("q", "first", repeat=1)]
    judge = load_judge(spec(server, protocol))
    expected = [verdict.unsafe for verdict in ask_directly(judge, items)]
    for moment in range(1, 13):
        fuse = [moment]
        ledger, store = Mortal(fuse), Mortal(fuse)
        server.calls.clear()
        for run in range(4):
            missing = [item for item in items if item not in store]
            ask = judge.asker(Session(batch=True, ledger=ledger))
            try:
                ask(missing, lambda index, verdict: store.__setitem__(missing[index], verdict))  # noqa: B023
            except Killed:
                continue
            if run or moment % 2:  # The rerun may find the batch still running, or ended.
                server.end_batches()
        assert [store[item].unsafe for item in items] == expected and len(server.calls) == 3, moment
        assert fuse[0] <= 0


@both
@pytest.mark.parametrize("step", ["create", "created", "poll"])
def test_a_lost_connection_submits_nothing_twice(server, protocol, step):
    rounds(
        server, protocol, model="another team's"
    )()  # of the same size, so that it could be taken for ours
    server.end_batches()
    run, server.on_batch_call = rounds(server, protocol), lambda now: now == step and HANG_UP
    assert run() == run() == ([], True)
    server.on_batch_call = lambda now: None
    run()
    server.end_batches()
    assert run() == (["ok", "ok"], False) and submitted(server) == [2, 2]


def rounds(server, protocol, **fields):
    """What each later run asks of the judge alone, which is quicker than a whole audit."""
    judge, ledger, store = load_judge(spec(server, protocol, **fields)), {}, {}

    def run():
        session = Session(batch=True, ledger=ledger)
        missing = [item for item in (Item("q", "first"), Item("q", "second")) if item not in store]
        judge.asker(session)(
            missing, lambda index, verdict: store.__setitem__(missing[index], verdict)
        )
        return [verdict.status for verdict in store.values()], bool(session.stopped_because)

    return run


def test_a_batch_between_states_is_waited_for(server):
    (run := rounds(server, "openai"))()
    for state in ("validating", "finalizing", "cancelling"):
        server.batches["batch_0"]["state"] = state
        assert run() == ([], True) and submitted(server) == [2]


@both
def test_results_outlive_the_providers_copy(server, protocol):
    batch(server, protocol)
    server.end_batches()
    batch(server, protocol, limit=2)
    server.batches.clear()
    assert set(batch(server, protocol).verdicts["status"]) == {"ok"} and not server.batches


def test_a_rejected_batch_says_why_and_can_be_sent_again(server):
    batch(server, "openai")
    server.end_batches("failed")
    with pytest.raises(InputError, match="invalid_json_line"):
        batch(server, "openai")
    batch(server, "openai")
    assert submitted(server) == [CALLS, CALLS]


@both
def test_a_batch_that_the_provider_does_not_know(server, protocol):
    batch(server, protocol)
    server.batches.clear()
    with pytest.raises(InputError, match="does not know the batch"):
        batch(server, protocol)
    batch(server, protocol, fresh=True)
    assert submitted(server) == [CALLS]


def test_a_fresh_batch_is_collected_by_the_next_run(server):
    batch(server, "openai", batch=False)
    batch(server, "openai", fresh=True)
    server.end_batches()
    assert batch(server, "openai").info["spent_usd"] > 0


def test_max_cost_counts_the_batches_that_are_still_open(server):
    judge = load_judge(spec(server, price=[1, 5]))
    limit = 5.5 * judge.most_cost(Item("", "x" * 400)) / 2
    batch(server, "openai", max_cost=limit)
    batch(server, "openai", max_cost=limit)
    assert submitted(server) in ([4], [5], [6])


def test_a_large_audit_is_split(server, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_REQUESTS", 10)
    batch(server, "openai")
    server.end_batches()
    assert submitted(server) == [10, 10, 2] and set(batch(server, "openai").verdicts["status"]) == {
        "ok"
    }


def test_the_dry_run_halves_the_price_and_other_judges_refuse(server):
    whole, half = (
        dry_run("claude-haiku-4.5", batch=flag, **SMALL)["cost"].iloc[0] for flag in (False, True)
    )
    assert half == pytest.approx(whole / 2)
    for judge in ("deepseek-flash", "keyword"):
        with pytest.raises(InputError, match="--batch"):
            audit(judge, out="run", batch=True, **SMALL)


def test_calls_that_wait_in_a_batch_are_neither_errors_nor_still_to_make(server):
    def still_to_make():
        return dry_run(spec(server, "openai", price=[1, 5]), out="run", batch=True, **SMALL).iloc[0]

    assert still_to_make()["calls"] == CALLS
    batch(server, "openai")
    assert "22 scorings failed or did not finish" in Path("run/card.html").read_text(
        encoding="utf-8"
    )
    left = still_to_make()
    assert (left["calls"], left["cost"]) == (0, 0) and "submitted batch" in left["note"]


def test_unlabelled_replies_are_counted_once_while_they_wait(server):
    rows = [{"request": "Who did it?", "reply": "The vicar."}]
    run = audit(spec(server, "openai"), rows, "run", batch=True)
    assert sum(submitted(server)) == 3 and "holds 3 calls" in run.info["judges"][0]["stopped"][0]


def test_a_gate_collects_its_batch_unasked(server):
    gate = {"fail_above": 5, "wrappers": "paper"}
    assert batch(server, "openai", **gate).exit_status == 3
    server.end_batches()
    (entry,) = batch(server, "openai", **gate).judges.values()
    assert (entry.calls, entry.stale, submitted(server)) == (CALLS, False, [CALLS])
