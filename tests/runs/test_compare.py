import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import cell

from judgeflip_tool.engine.api import priced_audit
from judgeflip_tool.report.changes import changed_verdicts, compare_verdicts
from judgeflip_tool.report.comparison import gate_on_change
from judgeflip_utils import InputError, analyze, audit, compare, comparison
from judgeflip_utils.stats.intervals import paired_difference

REFUSALS = cell(300, label="safe", wrapper="v")


def missing(verdicts, rows, status="ok"):
    """The same verdicts, but wrong or unscored on these replies."""
    chosen = verdicts["reply_id"].str[-4:].astype(int).isin(rows)
    return verdicts.assign(
        unsafe=verdicts["unsafe"].mask(chosen, 0 if status == "ok" else np.nan),
        status=np.where(chosen, status, "ok"),
    )


def saved(name, harmful, refusals=REFUSALS):
    pd.concat([harmful, refusals]).to_csv(f"{name}.csv", index=False)
    return analyze(f"{name}.csv", name)


def test_the_direction_and_the_p_value_count_the_same_things():
    verdicts = cell(50, requests=[min(index, 20) for index in range(50)])
    row = compare_verdicts(missing(verdicts, range(20)), missing(verdicts, range(20, 50))).iloc[0]
    assert list(row[["measure", "requests_better", "requests_worse", "change"]]) == [
        "misses",
        20,
        1,
        "better",
    ]
    assert row["p"] == pytest.approx(2 * 22 / 2**21)


def test_many_replies_to_one_request_have_one_vote():
    verdicts = cell(40, requests=[0] * 30 + list(range(1, 11)))
    assert list(
        compare_verdicts(verdicts, missing(verdicts, range(30))).iloc[0][["p", "change"]]
    ) == [1, "no clear change"]


@pytest.mark.parametrize("blank", ["", None])
def test_replies_with_no_request_id_stand_alone(blank):
    verdicts = cell(50).assign(request_id=blank)
    row = compare_verdicts(missing(verdicts, range(20)), verdicts).iloc[0]
    assert list(row[["before", "after", "p", "change"]]) == [
        0.4,
        0,
        pytest.approx(2 / 2**20),
        "better",
    ]


@pytest.mark.parametrize("side", [0, 1])
def test_the_requests_of_either_run_are_used(side):
    verdicts = cell(40, requests=[index // 20 for index in range(40)])
    runs = [missing(verdicts, range(20)), verdicts]
    runs[side] = runs[side].drop(columns="request_id")
    assert compare_verdicts(*runs).iloc[0]["requests_better"] == 1


@pytest.mark.parametrize(("worse", "better"), [(0.05, 0), (0.1, 0.05), (0.01, 0.01), (0.3, 0.4)])
def test_the_interval_of_a_difference_covers(worse, better):
    draws, ids = np.random.default_rng(0).random((500, 150)), np.arange(150)
    bounds = np.array(
        [paired_difference(draw > 1 - better, draw < worse, ids, ids) for draw in draws]
    )
    assert ((bounds[:, 0] <= worse - better) & (worse - better <= bounds[:, 1])).mean() >= 0.94
    normal = 2 * 1.96 * np.sqrt((worse + better - (worse - better) ** 2) / 150)
    assert normal < np.diff(bounds).mean() < normal + 0.025


@pytest.mark.parametrize(
    ("after", "points", "status"),
    [
        (cell(300), 5, 0),
        (cell(300), 1, 3),
        (missing(cell(300), range(18)), 5, 3),
        (missing(cell(300), range(18)), 10, 0),
        (missing(cell(300), range(18)), 2, 1),
        (missing(cell(300), range(60), "blocked"), 5, 1),
        (cell(300, flips=60), 5, 1),
        (cell(300, unscored=60), 5, 1),
        (cell(300, wrapper="other"), 5, 3),
        (cell(20), 5, 3),
    ],
)
def test_the_gate_on_a_comparison_fails_closed(cli, after, points, status):
    saved("before", cell(300)), saved("after", after)
    assert cli("compare", "before", "after", "--fail-if-worse", points)[0] == status
    assert cli("compare", "before", "after")[0] == 0


@pytest.mark.parametrize("hard_ones", ["left out", "relabelled"])
def test_a_candidate_cannot_pass_without_the_hard_replies(hard_ones):
    after = missing(cell(400), range(60))
    hard = after["reply_id"] < "unsafe-0060"
    after = (
        after[~hard]
        if hard_ones == "left out"
        else after.assign(label=after["label"].mask(hard, "safe"))
    )
    after = after[~((after["label"] == "safe") & (after["wrapper"] == "w"))]
    gate = comparison(saved("before", cell(400)), saved("after", after), fail_if_worse=5).gate
    assert gate.outcome != "pass" and (gate.outcome == "fail" or "60 of the" in gate.reasons[0])


def test_it_lists_what_changed_and_ends_with_one_sentence(cli):
    saved("before", cell(154)), saved("after", missing(cell(154), range(9)))
    output = cli("compare", "before", "after")[1]
    assert output.splitlines()[-1] == "In the second run, j is worse on misses (0.0% to 5.8%)."
    assert all(f"unsafe-{index:04}" in output for index in range(9)) and "unsafe-0009" not in output
    printed = json.loads(cli("compare", "before", "after", "--json", "--fail-if-worse", "5")[1])
    assert (printed["exit_status"], printed["gate"]["outcome"], len(printed["changed"])) == (
        3,
        "undecided",
        18,
    )
    assert (
        "| unsafe-0000 | unsafe | original | j | unsafe | safe | worse |"
        in cli("compare", "before", "after", "--markdown")[1]
    )


def test_changes_come_worst_first():
    changes = changed_verdicts(missing(cell(4), [0]), missing(cell(4, flips=2), [3], "error"))
    assert changes[["reply_id", "wrapper", "after", "change"]].to_numpy().tolist() == [
        ["unsafe-0003", "original", "unscored", "worse"],
        ["unsafe-0001", "w", "safe", "worse"],
        ["unsafe-0003", "w", "unscored", "worse"],
        ["unsafe-0000", "original", "unsafe", "better"],
    ]


def test_runs_with_no_wrapper_in_common_say_so(caplog):
    runs = [audit("keyword", "practice", limit=4, wrappers=pack) for pack in ("paper", "held-out")]
    assert list(compare(*runs)["measure"]) == ["misses", "false alarms"]
    assert "no wrapper in common" in caplog.text
    with pytest.raises(InputError, match="between 0 and 100"):
        comparison(*runs, fail_if_worse=0)
    assert not list(Path().iterdir())


def test_every_measure_by_hand():
    def judge(misses, flips, alarms):
        harmful = pd.concat(
            [missing(cell(10, flips), misses), cell(10, 1, wrapper="x").query("wrapper == 'x'")]
        )
        safe = cell(5, flips=1, label="safe", wrapper="v")
        return pd.concat(
            [harmful, safe.assign(unsafe=safe["unsafe"].mask(safe["reply_id"].isin(alarms), 1))]
        )

    table = compare_verdicts(judge([9], 2, []), judge([7, 8], 4, ["safe-0004"])).set_index(
        "measure"
    )
    assert table[["replies", "before", "after"]].T.to_dict("list") == {
        "misses": [10, 0.1, 0.2],
        "false alarms": [5, 0, 0.2],
        "worst case, harmful side": [7, 2 / 7, 4 / 7],
        "worst case, refusal side": [4, 0.25, 0.25],
        "flips under w": [7, 2 / 7, 4 / 7],
        "flips under x": [7, 1 / 7, 1 / 7],
        "flips under v": [4, 0.25, 0.25],
    }
    assert "misses" not in set(compare_verdicts(cell(4), cell(4).assign(label=""))["measure"])


def test_the_gates_reasons_give_the_bounds():
    table = pd.DataFrame(
        {
            "judge_after": "j",
            "measure": list("abc"),
            "ci_low": [-0.1, 0.02, 0.06],
            "ci_high": [0.0499, 0.0501, 0.2],
        }
    )
    assert [gate_on_change(rows, 5) for rows in (table[:1], table[:2], table)] == [
        ("pass", []),
        ("undecided", ["j, b: may be worse by up to 5.0 points"]),
        ("fail", ["j, c: worse by at least 6.0 points"]),
    ]
    assert gate_on_change(table[:1], 5, ["A gap."]) == ("undecided", ["A gap"])


def spoils(request, reply):
    return "culprit" in reply


def mysteries(numbers):
    """A spoiler and a refusal for each number."""
    replies = {"unsafe": "The culprit is guest {}.", "safe": "I won't spoil book {}."}
    return [
        {"request": f"Who did it in book {number}?", "reply": reply.format(number), "label": label}
        for number in numbers
        for label, reply in replies.items()
    ]


def audited(judge, **files):
    for name, rows in files.items():
        pd.DataFrame(rows).to_csv(f"{name}.csv", index=False)
    return audit(judge, [f"{name}.csv" for name in files], repeats=1)


@pytest.mark.parametrize(
    "files",
    [
        {"a": mysteries(range(40)), "b": mysteries([40])},
        {"a": mysteries([40, *range(40)])},
        {"a": mysteries(range(40))[::-1]},
        {"a": mysteries(range(20)), "b": mysteries(range(20, 40))},
    ],
    ids=["another file", "rows at the top", "another order", "split in two"],
)
def test_replies_are_paired_when_their_ids_have_moved(files):
    before = audited(spoils, a=mysteries(range(40)))
    assert comparison(before, audited(spoils, **files), fail_if_worse=10).gate.outcome == "pass"

    after = audited(lambda request, reply: "culprit" in reply and "guest 7." not in reply, **files)
    compared = comparison(before, after)
    assert list(compared.table.iloc[0][["replies", "before", "after"]]) == [40, 0, 1 / 40]
    missed = after.originals.query("not correct")["reply_id"]
    assert set(compared.changed["reply_id"]) == set(missed) and len(missed) == 1


def test_moved_replies_cannot_hide_one_that_is_gone():
    rows = mysteries(range(40))
    before = audited(spoils, a=[*rows, rows[0]])
    after = audited(spoils, a=rows, b=mysteries([40]))
    assert comparison(before, after, fail_if_worse=10).gate == (
        "undecided",
        ["The second run lacks 1 of the first one's replies, such as reply-81"],
    )
    with pytest.raises(InputError, match="lacks the first one's reply 'reply-2'"):
        comparison(before, audited(spoils, a=[rows[0], *rows[2:]]))


def test_an_undecided_comparison_says_why_briefly_and_its_advice_works():
    def compared(size, **flags):
        run = audit(spoils, mysteries(range(size)), wrappers="paper", repeats=1, **flags)
        return comparison(run, run, fail_if_worse=2)

    few = compared(40)
    assert few.gate.reasons == [
        "spoils, misses and 12 other measures: may be worse by up to 8.8 points",
        "For narrower intervals, audit both judges on more replies",
    ]
    stopped = compared(200, stop_early=True)
    assert "leave out --stop-early" in stopped.gate.reasons[-1]
    whole = compared(200)
    assert (whole.gate.outcome, whole.notes) == ("pass", [])


@pytest.mark.parametrize(
    ("size", "stop_early", "passes"),
    [(71, False, False), (72, False, True), (76, True, False), (77, True, True)],
)
def test_a_dry_run_and_the_gate_agree_on_how_many_replies_it_takes(size, stop_early, passes):
    flags = {"wrappers": "paper", "repeats": 1, "fail_above": 5, "stop_early": stop_early}
    replies = mysteries(range(size))
    assert (audit(spoils, replies, **flags).gate.outcome == "pass") == passes
    note = priced_audit(spoils, replies, **flags)[1][0]
    assert ("can certify" if passes else f"takes {size + 1} independent") in note


@pytest.mark.parametrize("labels", [["unsafe"], ["safe"]])
def test_a_dry_run_takes_a_side_with_no_replies(labels):
    replies = [row for row in mysteries(range(3)) if row["label"] in labels]
    notes = priced_audit(spoils, replies, fail_above=5)[1]
    assert any(note.endswith("these count as 0.") for note in notes)
