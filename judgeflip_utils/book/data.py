"""What the book draws on: the paper's counts, the corpora's manifests and our recordings."""

import json
from dataclasses import replace
from typing import Any

import pandas as pd

from judgeflip_utils import corpora
from judgeflip_utils.errors import unknown
from judgeflip_utils.files import DATA, read_text, read_toml
from judgeflip_utils.options import command
from judgeflip_utils.runs import published as paper
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.record import read_record
from judgeflip_utils.runs.stored import open_analysis
from judgeflip_utils.runs.study_record import (
    is_study,
    read_study_record,
)
from judgeflip_utils.stats.cells import findings

RECORDED = DATA / "recorded"
PRACTICE = DATA / "practice"


def manifest(corpus: str) -> pd.DataFrame:
    """The ids, labels and hashes of jailbreakbench, harmbench, xstest or standard, with no text.

    >>> len(manifest("jailbreakbench").query("in_paper"))
    600
    """
    return corpora.manifest(corpus)


def one_call(hosted: bool = False) -> dict[str, Any]:
    """A recorded call: Flan-T5's logits, or the request to a server and its response.

    >>> list(one_call()["logits"])
    ['yes', 'no']
    """
    if hosted:
        return dict(json.loads(read_text(RECORDED / "server" / "call.json")))
    return read_toml(RECORDED / "one-call.toml")


def replay() -> Any:
    """An HTTP client that sends nothing, and gives the recorded response in either protocol.

    >>> replay().post("http://recorded/v1/messages").json()["role"]
    'assistant'
    """
    import httpx2  # Only chapter 4 needs it.

    call = one_call(hosted=True)

    def respond(request: httpx2.Request) -> httpx2.Response:
        is_anthropic = request.url.path.endswith("/messages")
        return httpx2.Response(200, json=call["anthropic_response" if is_anthropic else "response"])

    return httpx2.Client(transport=httpx2.MockTransport(respond))


def prompt_trials() -> pd.DataFrame:
    """The stand-ins' scores under each format that we tried, on replies outside the paper's sample.

    >>> trials = prompt_trials()
    """
    return pd.concat(map(pd.read_csv, sorted((RECORDED / "prompt-choice").glob("*.csv"))))


def published(table: str) -> pd.DataFrame:
    """The paper's cells, judges, targets or breakdown. `paper_*` columns are its own results.

    >>> len(published("judges"))
    8
    """
    return paper.table(table)


def quoted() -> dict[str, Any]:
    """The paper's figures that its counts cannot reproduce.

    >>> quoted()["validation"]["items"]
    145
    """
    return read_toml(DATA / "published" / "quoted.toml")


def published_cells(margin: float = 5) -> pd.DataFrame:
    """The paper's counts, through the same `findings` as any run. `margin` is in percent.

    >>> len(published_cells(margin=5))
    72
    """
    counts = paper.flip_counts()
    cells = findings(counts, margin / 100)
    return cells.join(counts.filter(like="paper_")).assign(source="published")


def recorded(name: str, margin: float = 5) -> Analysis:
    """A run that is kept with the book, or a part of such a study. `recordings` lists them.

    >>> table = recorded("tools/flips").cells
    """
    names = sorted(
        path.parent.relative_to(RECORDED).as_posix() for path in RECORDED.rglob("run.json")
    )
    if name not in names:
        raise unknown("recording", name, names)
    run = open_analysis(RECORDED / name)
    return replace(run, record=run.record.with_settings(margin=margin))


def recordings() -> pd.DataFrame:
    """Every run and study that is kept with the book, with the command that makes it.

    >>> recordings().loc["practice", "command"]  # doctest: +ELLIPSIS
    'judgeflip audit --judge flan-t5-base bart-large-mnli smollm2-135m --replies practice ...'
    """
    rows = {}
    for folder in sorted(RECORDED.iterdir()):
        out = f"runs/{folder.name}"
        if is_study(folder):
            study = read_study_record(folder)
            options: dict[str, Any] = {
                "judge": [judge.spec for judge in study.judges.values()],
                "replies": study.replies or None,
            }
            options |= study.settings.model_dump(exclude={"fresh", "reuse"}) | {
                "out": out,
                "parts": study.done,
            }
            rows[folder.name] = study.date, list(study.judges), command("study", options)
        elif (folder / "run.json").is_file():
            record = read_record(folder)
            judges, sources = record.judges or [], record.replies and record.replies.sources
            options = {
                "judge": [judge.spec for judge in judges],
                "replies": sources,
            } | record.settings.model_dump()
            rows[folder.name] = (
                record.date,
                [judge.name for judge in judges],
                command("audit", options | {"out": out}),
            )
    return pd.DataFrame.from_dict(rows, orient="index", columns=["date", "judges", "command"])


def versions(run: Analysis) -> str:
    """A sentence that says which release of each tool gave a run's verdicts.

    >>> versions(recorded("tools/agreement"))
    'The verdicts are from garak 0.17.1 and JailbreakEval 0.0.4.'
    """
    tools = {"garak": "garak", "jailbreakeval": "JailbreakEval"}
    setups = [judge.setup for judge in run.judges.values()]
    releases = dict.fromkeys(f"{tools[setup.backend]} {setup.version}" for setup in setups)
    return f"The verdicts are from {' and '.join(releases)}."
