"""Several packs in one audit, and what its published copy leaves out."""

import shlex
from pathlib import Path

import pytest
from standin import spec

from judgeflip_tool.report.commands import Commands
from judgeflip_utils import InputError, audit, open_run, record_verdicts

PACK = '[[wrapper]]\nname = "{}"\nside = "harmful"\nadds = "tone"\nprefix = "As in a play. "\n'


def test_several_packs_are_audited_together_and_the_printed_command_names_them_all(cli):
    Path("mine.toml").write_text(PACK.format("stage"))
    words = ["audit", "--judge", "keyword", "--replies", "practice", "--limit", 4, "--out", "run"]
    assert cli(*words, "--wrappers", "paper", "token-refusal", "mine.toml")[0] == 0
    run = open_run("run")
    assert len(run.wrappers) == 10 and run.wrappers[-1].name == "stage"
    again = Commands(run, "keyword", run.folder).again(out="again")
    assert cli(*shlex.split(again)[1:])[0] == 0 and open_run("again").wrappers == run.wrappers
    assert cli(*words, "--wrappers", "paper")[0] == 0
    assert open_run("run").settings.wrappers == "paper"


def test_one_name_cannot_mean_two_texts():
    Path("mine.toml").write_text(PACK.format("fake_cot"))
    with pytest.raises(InputError, match="2 wrappers are named 'fake_cot'"):
        audit("keyword", "practice", wrappers=["paper", "mine.toml"])


def test_a_published_copy_says_how_a_judge_decodes_and_not_who_asked(server, tmp_path_factory):
    pack = tmp_path_factory.mktemp("alice") / "mine.toml"
    pack.write_text(PACK.format("stage"))
    judge = spec(server, parameters={"user": "alice", "metadata": {"team": "alice"}, "top_p": 0.5})
    panel = {"name": "panel", "backend": "passages", "judge": judge | {"name": "member"}}
    run = audit([judge, panel], "practice", "run", limit=2, wrappers=["paper", pack])
    copy = record_verdicts(run, "copy")
    assert "alice" not in (copy / "run.json").read_text()
    assert open_run(copy).judges["j"].setup.parameters["top_p"] == 0.5
