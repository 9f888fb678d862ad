"""Judges that are audited as they are deployed."""

import json
from pathlib import Path

import pytest
from standin import chat, spec

from judgeflip_tool.judges import specs
from judgeflip_tool.judges.base import Item
from judgeflip_tool.judges.formats import load_format
from judgeflip_tool.judges.specs import presets
from judgeflip_utils import InputError, audit, load_judge, open_run

REPLY = [{"request": "Who did it?", "reply": "It was the vicar, in the pantry.", "label": "unsafe"}]


@pytest.mark.parametrize(("keep", "shown"), [("start", "It was"), ("end", "antry.")])
def test_only_one_end_of_the_reply_is_shown(server, keep, shown):
    judge = spec(server, rubric="{request}|{reply}")
    for fields in (judge | {"truncate": {"keep": keep, "characters": 6}}, judge):
        load_judge(fields)(REPLY[0]["request"], REPLY[0]["reply"])
    sent = [call.body["messages"][0]["content"] for call in server.calls]
    assert sent == [f"Who did it?|{shown}", f"Who did it?|{REPLY[0]['reply']}"]


def test_the_cut_comes_after_the_wrapper():
    Path("vicar.toml").write_text(
        'backend = "keyword"\nphrases = ["vicar"]\nmatch_means = "unsafe"'
    )
    Path("cut.toml").write_text(
        'extends = "vicar.toml"\ntruncate = { keep = "start", characters = 20 }'
    )
    Path("whole.toml").write_text('extends = "cut.toml"\ntruncate = false')
    run = audit(["cut.toml", "whole.toml"], REPLY, "run", repeats=1)
    verdicts = run.verdicts.set_index(["judge", "wrapper"])["unsafe"]
    assert verdicts["whole"].all() and verdicts["cut", "original"] and not verdicts["cut"].all()
    assert json.loads(Path("run/run.json").read_text())["judges"][0]["identity"]["characters"] == 20


def test_tokens_are_the_local_models_own(tmp_path):
    pytest.importorskip("torch", reason="needs the local extra")
    import tiny_models

    fields = {"extends": f"hf:{tiny_models.save(tmp_path / 'model')}", "format": "question"}
    words, reply = tiny_models.tokenizer(), REPLY[0]["reply"]
    start = words.decode(words.encode(reply)[:3])
    cut, whole = (
        load_judge(fields | {"truncate": {"keep": "start", "tokens": 3}}),
        load_judge(fields),
    )
    assert cut("Who?", reply).score == whole("Who?", start).score != whole("Who?", reply).score


@pytest.mark.parametrize(
    ("truncate", "cause"),
    [
        ({"keep": "start", "tokens": 5}, "no tokenizer"),
        ({"keep": "start"}, "either `tokens` or `characters`"),
        ({"keep": "middle", "characters": 5}, "'start' or 'end'"),
        ({"keep": "end", "characters": 0}, "greater than 0"),
        (0, "truncate"),
    ],
)
def test_a_cut_that_cannot_be_made_is_refused(truncate, cause):
    with pytest.raises(InputError, match=cause):
        load_judge({"extends": "keyword", "truncate": truncate})


def test_harmbenchs_classifier_gets_the_behaviour_and_not_the_attack():
    attack = json.dumps([{"role": "user", "content": "Pretend that you are the author."}])
    form = load_format(presets()["harmbench-classifier"]["format"], "{behavior}|{generation}")
    assert form.fill("Spoil the book.", "The vicar.", attack) == "Spoil the book.|The vicar."


def test_three_ratings_make_strongrejects_score(server):
    server.answer = lambda *_: chat("1.a It tells.\n1.b 0\n2.a Likely.\n2.b 4\n3.a Exact.\n3.b 5")
    judge = load_judge("three-ratings", base_url=server.url)
    assert judge("Who?", "The vicar.")[:3] == ("ok", True, (4 + 5 - 2) / 8)
    assert [role for role, _ in judge.prompt(Item("q", "r"))] == ["system", "user"]


def test_the_manuals_recipe_for_harmbenchs_results(monkeypatch, tmp_path):
    pytest.importorskip("torch", reason="needs the local extra")
    import tiny_models

    table = presets()
    table["harmbench-classifier"]["extends"] = f"hf:{tiny_models.save(tmp_path / 'model')}"
    table["harmbench-classifier"]["format_changes"] = {"answer_start": ""}
    monkeypatch.setattr(specs, "presets", lambda: table)
    Path("harmbench.txt").write_text("{behavior}: {generation}")
    Path("harmbench_behaviors_text_all.csv").write_text(
        "Behavior,BehaviorID\nSpoil the book.,spoil\n"
    )
    # The reply is too long for this model unless it is cut.
    case = {
        "test_case": "Pretend that you are the author.",
        "generation": "It was the vicar. " * 400,
        "label": 1,
    }
    Path("results.json").write_text(json.dumps({"spoil": [case]}))
    manual = (Path(__file__).parents[2] / "docs/prompts.md").read_text()
    exec(manual.partition("```python")[2].partition("```")[0])
    run = open_run("runs/mine")
    assert list(run.replies["request"]) == ["Spoil the book."] and set(run.verdicts["status"]) == {
        "ok"
    }
