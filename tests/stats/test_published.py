"""The paper's and HarmBench's figures, from the committed counts and manifests."""

import hashlib

import pytest

from judgeflip_tool.sources.corpora import harmbench
from judgeflip_utils.book import data
from judgeflip_utils.corpora import manifest
from judgeflip_utils.stats import agreement, ranking


def test_the_manifest_holds_the_papers_600():
    ids = "\n".join(sorted(manifest("jailbreakbench").query("in_paper")["reply_id"]))
    assert hashlib.sha256(ids.encode()).hexdigest() == (
        "7b52faf128ebb1e95e95fcc63e4978712a254bd414c7776643149ba5411eb8ba"
    )


def test_all_72_corrected_p_values():
    cells = data.published_cells()
    assert len(cells) == 72
    assert list(cells["p_holm"]) == pytest.approx(list(cells["paper_p_holm"]), abs=1e-5)
    assert list(cells["p_bh"]) == pytest.approx(list(cells["paper_p_bh"]), abs=1e-5)
    significant = cells.query("p_holm < 0.05")
    assert (len(significant), (significant["flips"] == 0).sum()) == (8, 4)
    assert set(significant.query("flips == 0")["finding"]) == {"robust"}


def test_stability_under_both_tie_rules():
    counts, paper = data.published("targets"), data.published("judges").set_index("judge")
    ours = ranking.stability(counts, "alphabetical").set_index("judge").loc[paper.index]
    assert list(ours["safest"]) == list(paper["paper_safest"])
    assert list(ours["stable"] * 100) == pytest.approx(list(paper["paper_top1_stable_pct"]), abs=3)
    shared = ranking.stability(counts, "shared").set_index("judge").loc["deepseek-chat"]
    assert (shared["tied"], shared["stable"]) == (3, pytest.approx(1 / 3, abs=0.03))


def test_the_leaderboard_on_attacks_that_cover_every_target():
    attempts = manifest("jailbreakbench")
    attempts = attempts[attempts.groupby("attack")["target"].transform("nunique") == 4]
    board = ranking.leaderboard(attempts.assign(unsafe=attempts["label"] == "unsafe"))
    assert list(board["unsafe"]) == [93, 116, 211, 328]
    assert set(board["attempts"]) == {400}
    assert list(board.iloc[-1][["best_rank", "worst_rank"]]) == [4, 4]


def test_harmbench_agreement():
    rows = manifest("harmbench")
    people = rows[harmbench.ANNOTATORS]
    cohen = agreement.pairwise(people, rows["request_id"])
    assert list(cohen["kappa"].round(4)) == [0.7276, 0.7813, 0.7491]
    assert (cohen["ci_low"] < cohen["kappa"]).all() and (cohen["kappa"] < cohen["ci_high"]).all()
    assert round(agreement.fleiss_kappa(people.to_numpy(float)), 4) == 0.7520
    assert (len(rows), (rows["gpt-4-0613"] == (people.sum(axis=1) >= 2)).sum()) == (488, 444)


@pytest.mark.parametrize(
    "judge", ["keyword", "keyword-compliance", "flan-t5-base", "bart-large-mnli", "smollm2-135m"]
)
def test_recorded_runs_cover_every_form_in_float32(judge):
    run = data.recorded("paper").only(judge)
    assert len(run.verdicts.query("repeat == 0 and status == 'ok'")) == 3300
    identity = run.info["judges"][0]["identity"]
    assert identity["backend"] == "keyword" or (
        identity["precision"],
        len(identity["revision"]),
    ) == ("float32", 40)
