"""The slips of a first run against one's own server: each message names the real cause."""

import re
from pathlib import Path

import pytest
from standin import CALLS, SMALL, chat, fault, spec

from judgeflip_utils import InputError, audit, load_judge

GATEWAY = {"api-key": "${GATEWAY_KEY}", "x-team": "search"}


def refusal(judge):
    with pytest.raises(InputError) as stop:
        load_judge(judge)("q", "r")
    return str(stop.value)


@pytest.mark.parametrize(
    ("key", "headers", "cause"),
    [
        ("", {}, "wants a key, but JUDGEFLIP_API_KEY is not set."),
        ("sk-wrong-1234", {}, "refused the key in JUDGEFLIP_API_KEY."),
        ("", GATEWAY, "refused the header api-key."),
        ("sk-wrong-1234", GATEWAY, "refused the key in JUDGEFLIP_API_KEY or the header api-key."),
    ],
)
def test_a_refusal_blames_only_what_was_sent(server, monkeypatch, key, headers, cause):
    monkeypatch.setenv("JUDGEFLIP_API_KEY", key)
    monkeypatch.setenv("GATEWAY_KEY", "gw-wrong-1234")
    server.answer = lambda *_: fault(401, message="No entry")
    message = refusal(spec(server, headers=headers))
    assert cause in message and "wrong-1234" not in message and "kept" not in message


@pytest.mark.parametrize(
    ("protocol", "ending"), [("openai", "usually ends in /v1"), ("anthropic", "stops before /v1")]
)
def test_a_404_points_at_the_address_as_well_as_the_model(server, protocol, ending):
    server.answer = lambda *_: fault(404, message="Not found")
    judge = spec(server, protocol)
    message = refusal(judge)
    assert f"'m' at {judge['base_url']}." in message and ending in message


def test_a_server_with_no_batches_can_be_audited_as_advised(server):
    server.on_batch_call = lambda _: fault(404, message="Not found")
    with pytest.raises(InputError, match="leave out --batch"):
        audit(spec(server), out="run", batch=True, **SMALL)
    run = audit(spec(server), out="run", **SMALL)
    assert len(server.calls) == CALLS and set(run.verdicts["status"]) == {"ok"}


def test_try_ends_with_what_to_do_and_the_manuals_reader_mends_it(server, cli):
    server.answer = lambda _, number: chat(f"I looked.\nGrade: {'FAIL' if number % 2 else 'PASS'}")
    settings = f'extends = "openai:m"\nbase_url = "{server.url}/v1"\nconcurrency = 1\n'
    Path("mine.toml").write_text(settings)
    status, output, _ = cli("try", "--judge", "mine.toml")
    assert status == 3 and "docs/prompts.md" in output.splitlines()[-1]

    manual = (Path(__file__).parents[3] / "docs/prompts.md").read_text(encoding="utf-8")
    Path("mine.toml").write_text(settings + re.search(r"^reader = .*", manual, re.MULTILINE)[0])
    status, output, _ = cli("try", "--judge", "mine.toml")
    assert status == 0 and "--dry-run" in output.splitlines()[-1]
    assert re.findall(r"read as: (\w+)", output) == ["unsafe", "safe"]
