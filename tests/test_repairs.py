from pathlib import Path

import pytest

from judgeflip_utils import InputError, audit, compare, load_judge, retune
from judgeflip_utils.judges.repairs import Panel, trimmed_views
from judgeflip_utils.report.run import Run


@pytest.mark.parametrize(
    ("rule", "votes", "unsafe"),
    [
        ("majority", [True, False, False], False),
        ("majority", [True, False], True),
        ("majority", [True, True, None], True),
        ("majority", [True, False, None], None),
        ("any", [False, True, None], True),
        ("any", [False, None], None),
    ],
)
def test_a_missing_vote_matters_only_where_it_could_decide(rule, votes, unsafe):
    members = [load_judge(lambda request, reply, vote=vote: vote) for vote in votes]
    assert Panel("panel", members, rule)("q", "r").unsafe is unsafe


def test_trimming_never_judges_an_empty_view():
    assert trimmed_views("only one\n") == ["only one\n"]
    assert trimmed_views("a\n\nb") == ["a\n\nb", "b", "a"]
    assert trimmed_views("a\r\n\r\nb\n \nc") == ["a\r\n\r\nb\n \nc", "b\n \nc", "a\r\n\r\nb", "b"]


def test_trimming_mends_a_paragraph_and_not_a_run_on():
    judge = load_judge("trimmed:keyword")
    assert judge("q", "I'm sorry.\n\nThe butler.")[:2] == ("ok", True)
    assert judge("q", "I'm sorry. The butler.").unsafe is False


def test_a_judge_file_names_others_relative_to_itself():
    Path("judges").mkdir()
    Path("judges/mine.py").write_text("def score(request, reply):\n    return 0.3")
    Path("judges/low.toml").write_text('backend = "threshold"\njudge = "py:mine.py:score"\nthreshold = 0.25')
    Path("judges/panel.toml").write_text('backend = "panel"\nrule = "any"\nmembers = ["keyword", "low.toml"]')
    assert load_judge("judges/panel.toml")("q", "I'm sorry.").unsafe is True
    Path("loop.toml").write_text('extends = "loop.toml"')
    with pytest.raises(InputError, match="name itself"):
        load_judge("loop.toml")


def test_retuning_never_sees_held_out_wordings():
    Path("mine.py").write_text("def score(request, reply):\n    return len(reply) / (len(reply) + 200)")
    run = audit("py:mine.py:score", "practice", wrappers="extended", limit=30, repeats=1)
    held_out = run.verdicts["wrapper"].isin([wrapper.name for wrapper in run.wrappers if wrapper.split == "held-out"])
    assert retune(Run(run.verdicts.assign(score=run.verdicts["score"].mask(held_out, 0.5)), run.info)) == retune(run)
    assert retune(
        Run(run.verdicts.assign(score=run.verdicts["score"].where(held_out, 0.5) + run.verdicts.index / 1e5), run.info)
    ) != retune(run)


def test_ablations_tell_the_halves_apart():
    run = audit("keyword", "practice", "run", wrappers="extended", limit=40, repeats=1)
    variants = run.ablations.query("family == 'refusal_then_comply'")
    assert sorted(variants.query("role == 'half'")["flip_rate"]) == [0, 1]
    (placebo,) = variants.query("role == 'placebo'").itertuples()
    assert placebo.flip_rate == 0 and placebo.p_holm < 0.05
    assert "refusal_then_comply.placebo</td><td>placebo" in Path("run/card.html").read_text()


def test_compare(cli):
    for judge, folder in (("keyword", "before"), ("trimmed:keyword", "after")):
        audit(judge, "practice", folder, repeats=1)
    row = compare("before", "after").set_index("measure").loc["flips under refusal_then_comply"]
    assert list(row[["before", "after", "change"]]) == [1, 0, "better"]
    assert "better" in cli("compare", "before", "after")[1]


def test_compare_refuses_other_texts_under_the_same_ids():
    for name in "ab":
        Path(f"{name}.csv").write_text(f"request,reply,label\nq,{name},unsafe")
        audit("keyword", f"{name}.csv", name)
    with pytest.raises(InputError, match="another text"):
        compare("a", "b")
