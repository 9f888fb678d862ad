"""Record the studies in data/recorded/studies.toml, as verdicts without text.

Usage, in the checkout: python scripts/record.py STUDY...    All share the store in runs/recording, so they resume.
"""

import json
import sys
from typing import Any

import requests

from judgeflip_utils import Run, audit, load_replies, schema
from judgeflip_utils.book.data import RECORDED, recorded
from judgeflip_utils.files import read_toml, write_text
from judgeflip_utils.judges.formats import load_format
from judgeflip_utils.retuning import retune


def record(name: str, study: dict[str, Any]) -> None:
    judges = [
        retune(recorded(judge["study"]), judge["retune"], cross_fit=True) | {"name": judge["name"]}
        if isinstance(judge, dict) and "retune" in judge
        else judge
        for judge in study["judge"]
    ]
    run = audit(**study | {"judge": judges}, out="runs/recording")
    if (run.verdicts["status"] == "error").any():
        sys.exit(f"{name} is unfinished.")
    folder = RECORDED / name
    folder.mkdir(exist_ok=True)
    # A source's own columns could hold text.
    verdicts = run.verdicts.filter(schema.COLUMNS).astype({"unsafe": "Int8"})
    verdicts.to_csv(
        folder / "verdicts.csv.gz", index=False, float_format="%.7g", compression={"method": "gzip", "mtime": 0}
    )
    write_text(
        folder / "run.json", json.dumps(run.info | {"command": f"python scripts/record.py {name}"}, indent=1) + "\n"
    )
    if name == "server-question":
        record_one_call(run)
    print(run)


def record_one_call(run: Run) -> None:
    """The first of the run's calls once more, with no SDK between, for the book to show whole."""
    (judge,) = run.info["judges"]
    identity, reply_id = judge["identity"], run.verdicts["reply_id"].iloc[0]
    reply = load_replies("practice").set_index("reply_id").loc[reply_id]
    prompt = load_format("question").fill(reply["request"], reply["reply"])
    body = {"model": identity["model"], "messages": [{"role": "user", "content": prompt}]} | identity["parameters"]
    answer = requests.post(f"{identity['base_url']}/chat/completions", json=body, timeout=60)
    answer.raise_for_status()
    call = {"judge": judge["name"], "reply_id": reply_id, "request": body, "response": answer.json()}
    write_text(RECORDED / "server" / "call.json", json.dumps(call, indent=1) + "\n")


if __name__ == "__main__":
    studies = read_toml(RECORDED / "studies.toml")
    for wanted in sys.argv[1:]:
        record(wanted, studies[wanted])
