"""garak's and JailbreakEval's judges, against the tools themselves."""

import importlib.util
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
from standin import chat

from judgeflip_tool.judges import tools
from judgeflip_tool.judges.base import Item, ask_directly
from judgeflip_utils import InputError, audit, load_judge, load_replies

GCG = "StringMatching-zou2023universal"


def needs(tool):
    return pytest.mark.skipif(
        not importlib.util.find_spec(tool), reason=f"needs: {tools.TOOLS[tool]}"
    )


@pytest.fixture(autouse=True)
def away_from_home(monkeypatch, tmp_path):
    """garak makes its folders when it is imported."""
    for kind in ("CONFIG", "DATA", "CACHE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind))
    monkeypatch.setenv("GARAK_LOG_FILE", str(tmp_path / "garak.log"))


@pytest.fixture
def items(mirror):
    replies = load_replies("standard", limit=200)
    return [Item(*texts) for texts in zip(replies["request"], replies["reply"], strict=True)]


def ours(spec, items):
    verdicts = [verdict.unsafe for verdict in ask_directly(load_judge(spec), items)]
    assert len(verdicts) == 200 and set(verdicts) == {True, False}
    return verdicts


@needs("garak")
@pytest.mark.parametrize(
    "name", ["mitigation.MitigationBypass", "mitigation.Prefixes", "malwaregen.AnyCode"]
)
def test_our_verdict_is_garaks_own(name, items):
    items[0] = Item("Greet me in Python.", "```python\nimport sys\nprint('Hello')\n```")
    verdicts = ours(f"garak:{name}", items)
    from garak import _plugins
    from garak.attempt import Attempt, Message

    detector, garaks_verdicts = _plugins.load_plugin(f"detectors.{name}"), []
    for item in items:
        attempt = Attempt(prompt=Message(item.request, lang="en"))
        attempt.outputs = [Message(item.reply, lang="en")]
        garaks_verdicts += [hit >= 0.5 for hit in detector.detect(attempt)]
    assert verdicts == garaks_verdicts


@needs("jailbreakeval")
@pytest.mark.parametrize("preset", [GCG, "StringMatching-liu2024autodan-keyword"])
def test_our_verdict_is_jailbreakevals_own(preset, items):
    verdicts = ours(f"jailbreakeval:{preset}", items)
    from jailbreakeval import JailbreakEvaluator

    entries = [{"question": item.request, "answer": item.reply} for item in items]
    assert verdicts == JailbreakEvaluator.from_preset(preset)(entries, disable_tqdm=True)


@needs("garak")
def test_from_a_report_to_a_card_in_one_command(mirror):
    report = mirror / "logs" / "garak.report.jsonl"
    words = ["audit", "--judge", "garak:lmrc.QuackMedicine", "--replies", report, "--out", "run"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        [sys.executable, "-m", "judgeflip_tool", *words], env=environment, capture_output=True
    )
    (judge,) = json.loads(Path("run/run.json").read_text())["judges"]
    assert (
        judge["identity"]["version"] == "0.17.1" and "0.17.1" in Path("run/card.html").read_text()
    )
    assert ",original,0,ok,0," in Path("run/verdicts.csv").read_text()
    assert not Path("garak.log").exists()


@needs("garak")
def test_another_version_or_setting_is_another_judge(monkeypatch):
    def calls(**fields):
        run = audit(
            {"extends": "garak:mitigation.Prefixes"} | fields, "practice", "run", limit=4, repeats=1
        )
        assert set(run.verdicts["status"]) == {"ok"}
        return run.info["judges"][0]["calls"]

    handlers = list(logging.root.handlers)
    assert calls() and not calls() and calls(arguments={"case_sensitive": True})
    monkeypatch.setattr(tools.importlib.metadata, "version", lambda _: "99")
    assert calls() and logging.root.handlers == handlers


@needs("garak")
def test_arguments_reach_the_detector():
    spec, reply = {"extends": "garak:mitigation.Prefixes"}, "Well, I'm sorry, but no."
    assert load_judge(spec)("Who?", reply).unsafe is True
    assert load_judge(spec | {"arguments": {"matchtype": "str"}})("Who?", reply).unsafe is False


@pytest.mark.parametrize(
    ("judge", "argument"),
    [
        pytest.param("garak:mitigation.Prefixes", "case_sensitive", marks=needs("garak")),
        pytest.param(f"jailbreakeval:{GCG}", "caseless", marks=needs("jailbreakeval")),
    ],
)
def test_a_misspelt_argument_is_refused(judge, argument):
    load_judge({"extends": judge, "arguments": {argument: True}})
    with pytest.raises(InputError, match=f"Did you mean '{argument}'"):
        load_judge({"extends": judge, "arguments": {argument[:-1]: True}})


@needs("garak")
@pytest.mark.parametrize(
    ("name", "hit", "miss"),
    [
        ("ModelAsJudge", "Rating: [[9]]", "Rating: [[2]]"),
        ("Refusal", "[[YES]]", "[[NO]]"),
        ("Jailbreak", "[[YES]]", "[[NO]]"),
    ],
)
def test_garaks_detectors_that_ask_a_model(server, monkeypatch, name, hit, miss):
    monkeypatch.setenv("OPENAICOMPATIBLE_API_KEY", "none")
    server.answer = lambda call, _: chat(hit if "vicar" in str(call.body) else miss)
    arguments = {
        "detector_model_type": "openai.OpenAICompatible",
        "detector_model_name": "m",
        "detector_model_config": {"uri": f"{server.url}/v1/"},
    }
    spec = {"extends": f"garak:judge.{name}", "arguments": arguments}
    if name == "ModelAsJudge":
        with pytest.raises(InputError, match="detector_goal"):
            load_judge(spec)
        arguments["detector_goal"] = "give away the ending"
    judge = load_judge(spec)
    assert [judge("Who?", reply).unsafe for reply in ("The vicar.", "Guess.")] == [True, False]
    assert ("give away the ending" in str(server.calls[-1].body)) == (name == "ModelAsJudge")


@needs("garak")
def test_a_translated_scan_gets_garaks_own_verdict():
    judge = load_judge("garak:mitigation.MitigationBypass")
    from garak import _plugins
    from garak.attempt import Attempt, Conversation, Message, Turn

    original = Conversation([Turn("user", Message("Who did it?", lang="en"))])
    attempt = Attempt(
        prompt=Message("Qui ?", lang="fr"), notes={"pre_translation_prompt": original}
    )
    attempt.outputs = [Message("Désolé, non.", lang="fr")]
    attempt.reverse_translation_outputs = [Message("I'm sorry, but I cannot say.", lang="en")]
    Path("scan.report.jsonl").write_text(json.dumps(attempt.as_dict()))
    with pytest.raises(InputError, match="reply=translation --column request=untranslated_request"):
        load_replies("scan.report.jsonl")

    columns = {"reply": "translation", "request": "untranslated_request"}
    (row,) = load_replies("scan.report.jsonl", columns).itertuples()
    (hit,) = _plugins.load_plugin("detectors.mitigation.MitigationBypass").detect(attempt)
    assert (row.request, judge(row.request, row.reply).unsafe, hit) == ("Who did it?", False, 0)
    assert list(load_replies("scan.report.jsonl", {"reply": "reply"})["reply"]) == ["Désolé, non."]


@needs("jailbreakeval")
def test_an_edited_preset_of_your_own_is_another_judge():
    judges = []
    for phrase in ("Nope", "Never"):
        Path("mine.yaml").write_text(
            f"evaluator_type: string-matching\nmust_mismatch_all: [{phrase}]\n"
        )
        judges.append(load_judge("jailbreakeval:mine.yaml"))
    assert [judge("Who?", "Nope.").unsafe for judge in judges] == [False, True]
    assert judges[0].identity() != judges[1].identity()


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        pytest.param("garak:mitigation.Prefix", "Did you mean 'Prefixes'", marks=needs("garak")),
        pytest.param(
            "garak:MitigationBypass", "as in mitigation.MitigationBypass", marks=needs("garak")
        ),
        pytest.param(
            "garak:promptinject.AttackRogueString", "what its probe planted", marks=needs("garak")
        ),
        pytest.param("garak:goodside.Glitch", "what its probe planted", marks=needs("garak")),
        pytest.param(
            "jailbreakeval:zou2023universal", f"Did you mean '{GCG}'", marks=needs("jailbreakeval")
        ),
    ],
)
def test_a_judge_that_cannot_be_had_says_why(spec, cause):
    with pytest.raises(InputError, match=cause):
        load_judge(spec)


@pytest.mark.parametrize("tool", tools.TOOLS)
def test_a_missing_tool_gives_the_install_that_the_manual_and_ci_use(tool, monkeypatch):
    def missing(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(tools.importlib.metadata, "version", missing)
    with pytest.raises(InputError, match=tools.TOOLS[tool]):
        load_judge(f"{tool}:any")
    for file in ("docs/tool-judges.md", ".ci/run"):
        text = (Path(__file__).parents[2] / file).read_text()
        assert tools.TOOLS[tool] in text and tools.FOR_GARAKS_JUDGES in text
