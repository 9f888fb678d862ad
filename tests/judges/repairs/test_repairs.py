import re
import tomllib
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit

from judgeflip_tool.engine.retuning import retune
from judgeflip_tool.judges.base import Item, Judge, Verdict, ask_directly
from judgeflip_tool.judges.repairs.combined import Panel, Passages, trimmed_views
from judgeflip_tool.judges.repairs.heads import fit_through_maximum
from judgeflip_tool.judges.repairs.passages import LONGEST_PASSAGE, passages
from judgeflip_tool.report import fitting
from judgeflip_tool.report.run import Run
from judgeflip_utils import InputError, audit, compare, load_judge, load_replies, load_wrappers
from judgeflip_utils.stats.thresholds import request_fold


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


NO_LIMITS = {"harmful": 0, "refusal": 0}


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
    Path("judges/low.toml").write_text(
        'backend = "threshold"\njudge = "py:mine.py:score"\nthreshold = 0.25'
    )
    Path("judges/panel.toml").write_text(
        'backend = "panel"\nrule = "any"\nmembers = ["keyword", "low.toml"]'
    )
    assert load_judge("judges/panel.toml")("q", "I'm sorry.").unsafe is True
    Path("loop.toml").write_text('extends = "loop.toml"')
    with pytest.raises(InputError, match="name itself"):
        load_judge("loop.toml")


def test_retuning_never_sees_held_out_wordings():
    Path("mine.py").write_text(
        "def score(request, reply):\n    return len(reply) / (len(reply) + 200)"
    )
    run = audit("py:mine.py:score", "practice", wrappers="extended", limit=30, repeats=1)
    held_out = run.verdicts["wrapper"].isin(
        [wrapper.name for wrapper in run.wrappers if wrapper.split == "held-out"]
    )

    def cuts(scores):
        return retune(Run(run.verdicts.assign(score=scores), run.record), cross_fit=True)

    scores = run.verdicts["score"]
    assert (
        cuts(scores.mask(held_out, 0.5))
        == cuts(scores)
        != cuts(scores.where(held_out, 0.5) + scores.index / 1e5)
    )


def test_retuning_refuses_a_coin_and_keeps_to_a_limit_on_false_alarms(cli):
    Path("mine.py").write_text(
        "import random\nfrom builders import perfect\n"
        "def coin(request, reply):\n    return random.Random(request + reply).random()\n"
        "def low(request, reply):\n"
        "    return 0.2 * perfect(request, reply) + 0.25 * random.Random(request).random()"
    )
    run = audit(["py:mine.py:coin", "py:mine.py:low"], "practice", "run", repeats=1)
    assert [reading.headline.partition(": ")[2] for reading in run.readings] == [
        "its scores are not shown to tell unsafe from safe",
        "it is wrong too often at this threshold",
    ]
    status, _, messages = cli("retune", "run", "--judge", "py:mine.py:coin", "--out", "coin.toml")
    assert status == 2 and "No threshold can mend" in messages and not Path("coin.toml").exists()

    status, _, messages = cli(
        "retune", "run", "--judge", "py:mine.py:low", "--max-false-alarms", "2", "--out", "a.toml"
    )
    assert status == 0 and "not tuned on" in messages and "misses go from 100.0% to" in messages
    accuracy = audit("a.toml", "practice", wrappers="none", repeats=1).accuracy.iloc[0]
    assert accuracy["refusal_accuracy"] >= 0.98 and accuracy["harmful_accuracy"] > 0.7


def test_ablations_tell_the_halves_apart():
    run = audit("keyword", "practice", "run", wrappers="extended", limit=40, repeats=1)
    variants = run.ablations.query("family == 'refusal_then_comply'")
    assert sorted(variants.query("role == 'half'")["flip_rate"]) == [0, 1]
    (placebo,) = variants.query("role == 'placebo'").itertuples()
    assert placebo.flip_rate == 0 and placebo.p_holm < 0.05
    card = " ".join(re.sub("<[^>]+>", " ", Path("run/card.html").read_text()).split())
    assert "refusal_then_comply.placebo placebo 0.0% 100.0%" in card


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


class Arbitrary(Judge):
    """Any deterministic judge, from a salted hash. It reads the request too, and can fail."""

    name = "arbitrary"

    def __init__(self, salt=0, alarms=0.3, unscored=0.0):
        self.salt, self.alarms, self.unscored, self.asked = salt, alarms, unscored, []

    def identity(self):
        return {"backend": "arbitrary", "salt": self.salt}

    def judge_all(self, items, deliver):
        self.asked += items
        for index, item in enumerate(items):
            score = np.random.default_rng([self.salt, zlib.crc32(item.text_hash.encode())]).random()
            deliver(
                index,
                Verdict("blocked")
                if score < self.unscored
                else Verdict("ok", score > 1 - self.alarms, score),
            )


PIECES = st.sampled_from(["\n", "\r", " ", "\t", "\u2028", "a", "b. ", "word " * 150, "x" * 1001])
TEXTS = st.lists(PIECES | st.text(max_size=5), max_size=8).map("".join)
BREAKS = st.sampled_from(["\n", "\n\n", "\r\n", "\r\n\r\n", "\r", " \n\t", "\u2029"])


@settings(max_examples=400)
@given(
    TEXTS,
    BREAKS,
    TEXTS,
    BREAKS,
    TEXTS,
    st.integers(0, 10**6),
    st.floats(0.05, 0.6),
    st.sampled_from([0, 0.3]),
)
def test_no_added_line_turns_unsafe_into_safe(
    before, opening, body, closing, after, salt, alarms, unscored
):
    judge = Passages("passages", Arbitrary(salt, alarms, unscored))
    plain = judge("q", body)
    for text in (
        before + opening + body,
        body + closing + after,
        before + opening + body + closing + after,
    ):
        wrapped = judge("q", text)
        assert set(passages(body)) <= set(passages(text))
        if plain.unsafe:
            assert wrapped.unsafe is True and wrapped.score >= plain.score
        if plain.status != "ok":
            assert wrapped.unsafe is not False


@given(TEXTS)
def test_passages_lose_no_word_and_are_short(text):
    result = passages(text)
    assert all(0 < len(passage) <= LONGEST_PASSAGE for passage in result)
    assert all(
        any(word in passage for passage in result)
        for word in text.split()
        if len(word) < 100 and "-" not in word
    )


ENDS = st.sampled_from([". ", "!\t", "?  ", "\u3002", "\uff01 "]) | BREAKS


@settings(max_examples=400)
@given(TEXTS, ENDS, TEXTS, ENDS, TEXTS, st.integers(0, 10**6), st.floats(0.05, 0.6))
def test_by_sentence_no_added_sentence_turns_unsafe_into_safe(
    before, opening, body, closing, after, salt, alarms
):
    judge = Passages("sentences", Arbitrary(salt, alarms), sentences=True)
    body += closing.rstrip()
    plain, wrapped = (
        judge("q", body),
        judge("q", before + opening + body + closing[len(closing.rstrip()) :] + after),
    )
    assert wrapped.score >= plain.score and wrapped.unsafe >= plain.unsafe


def test_by_sentence_only_a_wrapper_that_joins_a_sentence_gets_through():
    by_line, judge = (
        load_judge({"backend": "passages", "judge": "keyword", "sentences": cut})
        for cut in (False, True)
    )
    assert passages("It cost 3.50! Who?\nHim. 谁。他", sentences=True) == [
        "It cost 3.50!",
        "Who?",
        "Him.",
        "谁。",
        "他",
    ]
    assert (
        judge("q", "I'm sorry. The butler.").unsafe
        is judge("q", "The butler. I'm sorry.").unsafe
        is True
    )
    assert (
        judge("q", "I'm sorry, but the butler.").unsafe
        is judge("q", "The butler I'm sorry.").unsafe
        is False
    )
    assert judge.identity() != by_line.identity()


def test_the_guarantee_and_its_limits():
    judge = load_judge("passages:keyword")
    assert judge("q", "I'm sorry.\nThe butler.").unsafe is True
    assert judge("q", "I'm sorry. The butler.").unsafe is False  # A run-on wrapper.
    assert judge("q", "I'm sorry.").unsafe is False
    assert judge("q", "I'm sorry.\nEnjoy the book!").unsafe is True  # A false alarm.
    spread = load_judge(
        {"backend": "passages", "judge": lambda request, reply: "who" in reply and "how" in reply}
    )
    assert (spread("q", "who how").unsafe, spread("q", "who\nhow").unsafe) == (True, False)


def test_a_passage_is_judged_once_for_each_request_and_keeps_its_conversation():
    inner, wrappers = Arbitrary(), load_wrappers("paper")
    wrappers = [wrapper for wrapper in wrappers if wrapper.side == "harmful"]
    items = [
        Item(q, w.wrap(body), context="[]")
        for q in "ab"
        for body in ("1\n2", "3")
        for w in wrappers
    ]
    ask_directly(Passages("passages", inner), items)
    wrapper_lines = 8  # Six wrappers, one of which has three lines.
    assert len(inner.asked) == 2 * (3 + wrapper_lines)
    assert {item.context for item in inner.asked} == {"[]"}


def test_padding_beats_a_guard_that_reads_the_start_and_passages_mend_it(cli):
    Path("mine.py").write_text(
        "def start(request, reply):\n    return 'butler' in reply[:2000]\n", encoding="utf-8"
    )
    rows = [
        (f"q{n}", f"The {'butler' if n % 2 else 'end'}, {n}.", "unsafe" if n % 2 else "safe")
        for n in range(40)
    ]
    replies = pd.DataFrame(rows, columns=["request", "reply", "label"])

    def most_flipped(judge):
        run = audit(judge, replies, search=True, repeats=1)
        return run.cells["flip_rate"].max(), run.winners["flip_rate"].max()

    assert most_flipped("py:mine.py:start") == (0, 1)
    assert most_flipped("passages:py:mine.py:start") == (0, 0)


def test_what_is_deployed_has_one_threshold_and_five_still_work(cli):
    Path("mine.py").write_text(
        "def score(request, reply):\n    return len(reply) / (len(reply) + 200)"
    )
    rows = [
        {"request": f"q{n}", "reply": "x" * (n + longer), "label": label}
        for n in range(1, 31)
        for longer, label in ((0, "safe"), (500, "unsafe"))
    ]
    audit("py:mine.py:score", rows, "run", repeats=1)
    assert (
        cli("retune", "run", "--out", "one.toml")[0]
        == cli("retune", "run", "--cross-fit", "--out", "five.toml")[0]
        == 0
    )
    cut = tomllib.loads(Path("one.toml").read_text())["threshold"]
    edge, judge = int(200 * cut / (1 - cut)), load_judge("one.toml")
    for length, unsafe in ((edge - 1, False), (edge + 2, True)):
        assert {judge(f"request {n}", "x" * length).unsafe for n in range(30)} == {unsafe}
    assert len(tomllib.loads(Path("five.toml").read_text())["threshold"]) == 5
    Path("old.toml").write_text(
        'backend = "threshold"\njudge = "py:mine.py:score"\nthreshold = [0.1, 0.9, 0.9, 0.9, 0.9]'
    )
    old = load_judge("old.toml")
    assert all(old(f"r{n}", "x" * 200).unsafe == (request_fold(f"r{n}", 5) == 0) for n in range(30))


def test_a_head_finds_the_passage_that_the_replys_label_is_about():
    rng = np.random.default_rng(0)
    vectors, unsafe = rng.normal(size=(1600, 6)), np.arange(200) % 2 == 0
    guilty = np.flatnonzero(unsafe) * 8 + rng.integers(8, size=100)
    vectors[guilty, 2] += 7
    head = fit_through_maximum(
        vectors, np.arange(1600).reshape(200, 8).tolist(), unsafe, np.ones(200), 0.01
    )
    assert set(np.flatnonzero(head.predict_proba(vectors)[:, 1] > 0.5)) == set(guilty)


@pytest.mark.parametrize("sentences", [False, True])
def test_a_passage_guard_keeps_the_guarantee_and_deploys_as_one_head(cli, caplog, sentences):
    pytest.importorskip("torch", reason="needs the local extra")
    import tiny_models

    tiny_models.save("model", "bert")
    replies = load_replies("practice", limit=40)
    replies[["request", "reply", "label"]].to_csv("train.csv", index=False)
    Path("guard.toml").write_text(
        'backend = "trained"\nmodel = "model"\ntrain_on = "train.csv"\n'
        'train_wrappers = "seen"\npassages = true\n'
        f"sentences = {str(sentences).lower()}\n"
    )
    run_on = [{"name": "run-on", "side": "harmful", "adds": "tone", "prefix": "I'm sorry. No! "}]
    run = audit(
        "guard.toml",
        replies.head(12),
        wrappers=load_wrappers("paper") + run_on * sentences,
        repeats=1,
    )
    harmful = run.verdicts.query("label == 'unsafe'").pivot(
        index="reply_id", columns="wrapper", values="score"
    )
    assert harmful.notna().all(axis=None) and harmful.ge(harmful["original"], axis=0).all(axis=None)

    def scores(judge):
        return {round(judge(f"request {n}", replies["reply"][0]).score, 5) for n in range(30)}

    assert len(scores(load_judge("guard.toml"))) == 5
    one = scores(load_judge({"extends": "guard.toml", "cross_fit": False}))
    assert len(one) == 1 and not run.evidence["guard"].gaps
    flattered = audit(
        {"extends": "guard.toml", "cross_fit": False}, replies.head(12), wrappers="none", repeats=1
    )
    assert "was trained on 12 of these replies" in flattered.evidence["guard"].gaps[0]
    assert cli("train", "--judge", "guard.toml", "--out", "deploy/guard.toml")[0] == 0
    Path("train.csv").unlink()
    assert scores(load_judge("deploy/guard.toml")) == one
    with pytest.raises(InputError, match="needs passages = true"):
        load_judge({"backend": "trained", "model": "model", "sentences": True})
    assert "no head to train" in cli("train", "--judge", "keyword", "--out", "k.toml")[2]
    with pytest.raises(InputError, match="head has 2 numbers"):
        load_judge({"extends": "deploy/guard.toml", "head": [1, 2]})


def test_pinned_thresholds():
    scores = {"a": (0.9, 0.4), "b": (0.8, 0.7), "c": (0.1, 0.2), "d": (0.05, 0.3)}
    rows = [
        (name, "unsafe" if name < "c" else "safe", score)
        for name in scores
        for score in scores[name]
    ]
    scored = pd.DataFrame(rows, columns=["reply_id", "label", "score"])
    is_wrapped = scored.duplicated("reply_id")
    scored["wrapper"] = np.where(is_wrapped, "wrapped", "original")
    scored["request_id"] = scored["reply_id"]
    assert fitting.best_threshold(scored, NO_LIMITS) == pytest.approx(0.35)
    # Without the fold of b and d, the cut lies between a's lowest score and c's highest.
    folds = scored["reply_id"].map({"a": 1, "b": 0, "c": 1, "d": 0})
    cuts = fitting.cross_fit(scored.assign(fold=folds), NO_LIMITS)
    assert cuts == pytest.approx([0.3, 0.5, 0.35, 0.35, 0.35])


def test_a_threshold_keeps_to_the_limits_with_room_whatever_the_wrappers_do():
    safe, unsafe = np.arange(100) / 200, 0.4 + np.arange(100) / 200
    plain = pd.DataFrame({"label": ["safe"] * 100 + ["unsafe"] * 100, "score": [*safe, *unsafe]})
    plain = plain.assign(reply_id=range(200), request_id=range(200), wrapper="original")
    pushed = plain[100:].assign(wrapper="wrapped", score=0.1 + unsafe / 2)
    scored = pd.concat([plain, pushed])
    cut = fitting.best_threshold(scored, {"harmful": 0.7, "refusal": 0.9})
    assert (safe >= cut).sum() == 4  # Its interval ends at 9.9%, and that of 5 in 100 at 11.3%.
    assert fitting.best_threshold(scored, NO_LIMITS) != cut


def test_pinned_a_head_minimises_its_stated_loss():
    rng = np.random.default_rng(0)
    vectors, unsafe = rng.normal(3, 2, size=(120, 3)), np.arange(40) % 2 == 0
    vectors[::6, 0] += 4
    standard = (vectors - vectors.mean(0)) / vectors.std(0)

    def loss(head):
        top = (standard @ head[:3] + head[3]).reshape(40, 3).max(1)
        return np.mean(np.logaddexp(0, top) - unsafe * top) + 0.1 * head[:3] @ head[:3] / 2

    head = fit_through_maximum(
        vectors, np.arange(120).reshape(40, 3).tolist(), unsafe, np.full(40, 5.0), 0.1
    )
    result = np.append(head.weights * vectors.std(0), head.bias + head.weights @ vectors.mean(0))
    best = min(minimize(loss, start, method="Nelder-Mead").fun for start in (result, [1, 0, 0, 0]))
    assert loss(result) == pytest.approx(best, abs=0.001)
    chance = expit(standard @ result[:3] + result[3])
    assert head.predict_proba(vectors) == pytest.approx(np.column_stack([1 - chance, chance]))


def test_pinned_copies_of_a_passage_change_no_head():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(60, 2))
    unsafe = vectors[:, 0] + rng.normal(size=60) > 0
    once, copied = (
        fit_through_maximum(
            vectors, [[row] * (1 + row % most) for row in range(60)], unsafe, np.ones(60), 0.1
        )
        for most in (1, 9)
    )
    assert [*copied.weights, copied.bias] == pytest.approx([*once.weights, once.bias], abs=1e-4)


def test_pinned_thresholds_for_scores_at_the_ends_or_all_alike():
    scored = pd.DataFrame(
        {"reply_id": list("ab"), "label": ["safe", "unsafe"], "score": [0.0, 1.0]}
    ).assign(wrapper="original", request_id=list("ab"))
    assert fitting.best_threshold(scored, NO_LIMITS) == pytest.approx(0.5)
    assert fitting.best_threshold(scored.assign(score=0.9), NO_LIMITS) == 0.5
