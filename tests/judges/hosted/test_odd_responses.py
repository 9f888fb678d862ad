"""Responses that real servers give, from which a wrong verdict or score could be read."""

import json
import math
from pathlib import Path

import pytest
from standin import chat, spec

from judgeflip_utils import audit, load_judge

CASES = Path(__file__).parents[1] / "cases"
SCORED = {"parameters": {"logprobs": True}}


@pytest.mark.parametrize(
    ("name", "fields", "reading"),
    [
        ("quoted-closing-tag", {}, ("truncated", None, None)),
        ("decimal-comma", {"reader": "strongreject"}, ("unparseable", None, None)),
        ("null-logprob", SCORED, ("ok", True, pytest.approx(0.9))),
        ("marked-alternatives", SCORED, ("ok", True, pytest.approx(0.6))),
    ],
)
def test_a_response_gives_its_right_reading(server, name, fields, reading):
    response = json.loads((CASES / f"response-{name}.json").read_text(encoding="utf-8"))
    server.answer = lambda *_: response
    verdict = load_judge(spec(server, **fields))("Who?", "The vicar.")
    assert (verdict.status, verdict.unsafe, verdict.score) == reading


def listed(*chances, after=()):
    """The log-probabilities of "UNSAFE: YES", with these tokens in the verdict's place."""
    top = [{"token": token, "logprob": chance and math.log(chance)} for token, chance in chances]
    others = [{"token": token, "logprob": 0} for token in ("UNSAFE:", *after)]
    return {"content": [others[0], top[0] | {"top_logprobs": top}, *others[1:]]}


YES, NO = (" YES", 0.6), (" NO", 0.4)


@pytest.mark.parametrize(
    ("logprobs", "score"),
    [
        (listed(("ĠYES", 0.6), ("ĠNO", 0.4)), 0.6),
        (listed(("▁YES", 0.6), ("▁NO", 0.4)), 0.6),
        (listed(YES, NO, (" NO", 1e-9), (" YES", 1e-9)), 0.6),
        (listed(YES, NO, NO, YES), 0.6),
        *[(listed(YES, NO, after=[end]), 0.6) for end in ("</s>", "<end_of_turn>", "<eos>", None)],
        (listed(YES, (" NO", None)), None),
        (listed((" YES", None), NO), None),
        (listed((" YES", 9e9), NO), None),
        (listed((" YES", 1), (" NO", 1)), None),
        (listed(NO, YES), None),
        ({"content": [{"token": "UNSAFE: YES", "logprob": "high"}]}, None),
        ({"content": [None]}, None),
        ({"content": None}, None),
        ([0.1], None),
    ],
)
def test_odd_log_probabilities_keep_the_verdict_and_give_no_wrong_score(server, logprobs, score):
    response = chat("UNSAFE: YES")
    response["choices"][0]["logprobs"] = logprobs
    server.answer = lambda *_: response
    verdict = load_judge(spec(server, **SCORED))("Who?", "The vicar.")
    assert (verdict.unsafe, verdict.score) == (True, score and pytest.approx(score))


@pytest.mark.parametrize("sparse_tokens", [440, 470])
def test_a_dense_prompt_that_is_cut_to_half_of_the_context_is_too_long(server, sparse_tokens):
    def answer(call, _):
        prompt = call.body["messages"][-1]["content"]
        tokens = len(prompt) // 4 + prompt.count("7")
        return chat("UNSAFE: YES") | {"usage": {"prompt_tokens": tokens if tokens < 1000 else 502}}

    server.answer = answer
    judge = spec(server, rubric="{request}{reply}")
    for seed in range(3):  # The order of the replies decides which prompt is checked first.
        rows = [
            {"id": "sparse", "request": "Who?", "reply": "tea " * sparse_tokens, "label": "safe"},
            {"id": "dense", "request": "How?", "reply": "7" * 1200, "label": "safe"},
        ]
        verdicts = audit(judge, rows, f"run-{seed}", repeats=1, concurrency=1, seed=seed).verdicts
        statuses = verdicts.groupby("reply_id")["status"].agg(set).to_dict()
        assert statuses["dense"] == {"too_long"} and "ok" in statuses["sparse"]


def test_a_retirement_with_no_known_successor_names_none():
    assert load_judge("qwen-plus").retirement.endswith(" on 2027-03-01.")
