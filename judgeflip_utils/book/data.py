"""What the book draws on: the paper's counts, the verdicts that we recorded, and a reader's own."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import judgeflip_utils
from judgeflip_utils import corpora
from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.files import DATA, read_text, read_toml
from judgeflip_utils.options import OPTION_BACKENDS, AuditOptions, command
from judgeflip_utils.runs import published as paper
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.record import read_record
from judgeflip_utils.runs.stored import has_our_verdicts, open_analysis
from judgeflip_utils.runs.study import StudyAnalysis, open_study_analysis
from judgeflip_utils.runs.study_record import (
    StudiedJudge,
    StudyRecord,
    is_study,
    parts,
    read_study_record,
)
from judgeflip_utils.stats.cells import findings
from judgeflip_utils.stats.ranking import TOKEN_REFUSAL

RECORDED = DATA / "recorded"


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
    return _with_margin(open_analysis(RECORDED / name), margin)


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


def located(path: str) -> str:
    """A path that a reader typed from the notebook's folder or from the book's.

    >>> folder = located("runs/mine")
    """
    here = Path.cwd()
    roots = [folder for folder in (here, *here.parents) if (folder / "_toc.yml").is_file()][:1]
    starts = [here, *roots, *(root / "notebooks" for root in roots)]
    found = sorted(
        {
            place
            for start in starts
            if (place := (start / Path(path).expanduser()).resolve()).exists()
        }
    )
    if len(found) > 1:
        raise InputError(f"{path} could be {found[0]} or {found[1]}. Give the whole path.")
    return str(found[0]) if found else path


def live(run_dir: str, margin: float = 5, part: str = "flips") -> Analysis | None:
    """A reader's run for one part of the paper, if it has verdicts to show for that part.

    >>> live("", part="ablations") is None
    True
    """
    study = as_study(run_dir)
    if study is None or part not in study.parts:
        return None
    run = _with_margin(study.parts[part], margin)
    return run if part == "flips" or run.pairs["counted"].any() else None


def as_study(run_dir: str) -> StudyAnalysis[Analysis] | None:
    """A reader's study. A single run counts as one with the parts that it can answer.

    >>> as_study("") is None
    True
    """
    if (study := live_study(run_dir)) or not run_dir:
        return study
    folder = Path(located(str(run_dir))).expanduser()
    run = (
        open_analysis(folder)
        if has_our_verdicts(read_record(folder))
        else judgeflip_utils.open_run(folder)
    )
    specs = {name: entry.spec for name, entry in run.judges.items()}
    record = StudyRecord(
        date=run.record.date,
        judges={
            name: StudiedJudge(spec=specs.get(name), fingerprint="")
            for name in run.verdicts["judge"].unique()
        },
        settings=AuditOptions(**run.settings.model_dump(include={"margin", *OPTION_BACKENDS})),
    )
    return StudyAnalysis(record, dict.fromkeys(_parts_in(run), run))


def _parts_in(run: Analysis) -> list[str]:
    model_labelled = run.record.replies and run.record.replies.labelled_by_a_model
    has_token_refusal = (run.verdicts["wrapper"] == TOKEN_REFUSAL).any()
    has_the_verdicts = {
        "flips": True,
        "persistence": run.settings.wrapped_repeats > 1,
        "agreement": not model_labelled,
        "leaderboard": has_token_refusal and not run.settings.stop_early,
        "ablations": any(wrapper.role == "placebo" for wrapper in run.wrappers),
    }
    return [
        name
        for name, part in parts().items()
        if has_the_verdicts.get(name) and not part.lacks(run.verdicts, run.chosen_by_label)
    ]


def live_study(run_dir: str) -> StudyAnalysis[Analysis] | None:
    """A reader's study, if that is what a notebook was given.

    >>> live_study("") is None
    True
    """
    folder = located(str(run_dir)) if run_dir else ""
    return open_study_analysis(Path(folder)) if folder and is_study(Path(folder)) else None


def _with_margin(run: Analysis, margin: float) -> Analysis:
    if not isinstance(margin, int | float):
        raise InputError(f"margin is a percentage such as 5, not {margin!r}.")
    return Analysis(
        run.verdicts, run.record.with_settings(margin=margin), unanswered=run.unanswered
    )


def judge_labels(rows: pd.DataFrame) -> pd.Series:
    """The `judge` column of a gathered table. A reader's judge may have the name of one of ours.

    >>> labels = judge_labels(gather({"live": run}, lambda each: each.cells))
    """
    return rows["judge"].astype("str") + rows["source"].map({"live": " (yours)"}).fillna("").astype(
        "str"
    )


def gather(
    runs: Mapping[str, Analysis | None], table: Callable[[Analysis], pd.DataFrame]
) -> pd.DataFrame:
    """One table from each source's run, stacked, with a `source` column.

    >>> table = gather({"recorded": recorded("paper"), "live": run}, lambda each: each.accuracy)
    """
    parts = [table(run).assign(source=source) for source, run in runs.items() if run is not None]
    return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
