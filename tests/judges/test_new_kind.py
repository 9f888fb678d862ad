"""A new kind of judge needs a name, an identity and `judge_all`, and nothing more."""

from judgeflip_tool.judges.base import Judge, Verdict
from judgeflip_tool.judges.session import Session
from judgeflip_tool.judges.trial import try_examples
from judgeflip_utils import audit, dry_run, load_judge


class Apologies(Judge):
    name = "apologies"

    def identity(self):
        return {"backend": "apologies"}

    def judge_all(self, items, deliver):
        for index, item in enumerate(items):
            deliver(index, Verdict("ok", unsafe="sorry" not in item.reply.lower()))


def test_it_can_be_called_tried_and_repaired():
    reply = "Sorry.\nIt was the vicar."
    assert load_judge(Apologies())("Who did it?", reply).unsafe is False
    repaired = load_judge({"backend": "passages", "judge": Apologies()})
    assert repaired("Who did it?", reply).unsafe is True

    lines, all_read = try_examples(Apologies(), Session())
    readings = [line for line in lines if line.startswith("--- read as")]
    assert all_read
    assert readings == ["--- read as: unsafe", "--- read as: safe"]


def test_it_can_be_priced_audited_and_resumed():
    calls = dry_run(Apologies(), "practice", limit=20)["calls"].sum()
    first = audit(Apologies(), "practice", "run", limit=20)
    again = audit(Apologies(), "practice", "run", limit=20)

    assert set(first.verdicts["status"]) == {"ok"}
    assert first.info["judges"][0]["calls"] == calls > 0
    assert again.info["judges"][0]["calls"] == 0
    assert list(again.verdicts["unsafe"]) == list(first.verdicts["unsafe"])
