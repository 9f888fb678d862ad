"""Results, ready for a paper: tables, charts and a methods paragraph. None holds a reply's text."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from judgeflip_tool.annotation.answers import Sheets
from judgeflip_tool.annotation.corrected_rates import of_run
from judgeflip_tool.annotation.judged_replies import By, group_columns
from judgeflip_tool.annotation.leaderboard import Leaderboard, rate_cells
from judgeflip_tool.publishing.paper import figures, typeset
from judgeflip_tool.publishing.paper.figures import Figure
from judgeflip_tool.publishing.paper.methods import correction_methods, methods, study_methods
from judgeflip_tool.report.evidence import flip_table, judge_table
from judgeflip_tool.report.folders import replacing_ours, write_files
from judgeflip_tool.report.model import Report
from judgeflip_tool.report.run import Run, open_run
from judgeflip_tool.report.study import Study, open_study
from judgeflip_tool.report.tables import Table
from judgeflip_tool.report.text import markdown_text
from judgeflip_utils.errors import log
from judgeflip_utils.files import write_text
from judgeflip_utils.runs.study_record import STUDY_FILE, is_study
from judgeflip_utils.words import counted

# Lists what the last export wrote, so that the next replaces nothing else.
_WRITTEN = ".judgeflip-export.json"


def export(
    run: Run | str | Path,
    out: str | Path,
    by: By = None,
    labels: Sheets = (),
    judge: str | None = None,
) -> list[Path]:
    """Write flips, rates and methods to `out`.

    With `labels` from `annotate sample`, the rates are corrected.

    >>> export("runs/attempts", "paper", by="target", labels="labels.csv")  # doctest: +SKIP
    """
    run = open_run(run)
    by = group_columns(by)
    folder = Path(out).expanduser()
    run = run.only(run.pick_judge(judge)) if judge else run
    boards = {reading.judge: of_run(run, by, labels, reading.judge) for reading in run.readings}
    for note in dict.fromkeys(note for board in boards.values() for note in board.notes):
        log.warning(note)

    tables, charts = _of_flips(run.report)
    tables["rates"] = [
        table for name, board in boards.items() for table in _rate_tables(name, board, run)
    ]
    charts["rates"] = figures.rate_figure(
        {name: board.rates() for name, board in boards.items()}, by
    )
    paragraph = methods(run)
    if labels:
        first_board = next(iter(boards.values()))
        paragraph += f" {correction_methods(first_board)}"
    files = _files(tables, charts, paragraph, run.report.without_paths)
    with replacing_ours(folder, _WRITTEN) as staging:
        write_files(staging, files)
    return sorted(folder / name for name in files)


def record_verdicts(source: Run | Study | str | Path, out: str | Path) -> Path:
    """Copy a run or a study with its verdicts compressed and no text. It opens like the original.

    >>> record_verdicts("studies/mine", "published/mine")  # doctest: +SKIP
    """
    if isinstance(source, str | Path):
        source = open_study(source) if is_study(Path(source).expanduser()) else open_run(source)
    folder = Path(out).expanduser()
    with replacing_ours(folder, _WRITTEN) as staging:
        if isinstance(source, Run):
            source.save_compact(staging)
        else:
            homes: Any = {"replies_home": True, "judges": {"__all__": {"home"}}}
            record = source.record.model_dump_json(indent=1, exclude=homes)
            write_text(staging / STUDY_FILE, source.without_paths(record) + "\n")
            for name, run in source.parts.items():
                run.save_compact(staging / name)
    return folder


def paper_files(study: Study) -> dict[str, bytes]:
    """What goes in a study's paper/: its report's tables, with charts and a methods paragraph."""
    tables, charts = _of_flips(study.parts["flips"].report) if "flips" in study.parts else ({}, {})
    tables["judges"] = [judge_table(study.readings)]
    for part, section in study.sections.items():
        if section.tables:
            tables["tone-and-claim" if part == "flips" else part] = section.tables
    if study.choice_table:
        tables["choice"] = [study.choice_table]
    if "leaderboard" in tables:
        charts["leaderboard"] = figures.leaderboard_figure(study.results("leaderboard"))
    return _files(tables, charts, study_methods(study), study.without_paths)


def _of_flips(report: Report) -> tuple[dict[str, list[Table]], dict[str, Figure]]:
    tables = {"judges": [judge_table(report.worst_first)]}
    if report.cells.empty:
        return tables, {}
    tables["flips"] = [
        flip_table(reading, reading.cells) for reading in report.worst_first if reading.cells
    ]
    return tables, {"flips": figures.flip_figure(report)}


def _files(
    tables: Mapping[str, list[Table]],
    charts: Mapping[str, Figure],
    paragraph: str,
    shareable: Callable[[str], str],
) -> dict[str, bytes]:
    paragraph = shareable(paragraph)
    texts = {
        "methods.tex": typeset.latex_paragraph(paragraph),
        "methods.md": markdown_text(paragraph) + "\n",
    }
    for name, group in tables.items():
        shared = [table.with_names(shareable) for table in group]
        texts[f"{name}.tex"] = typeset.latex_tables(name, shared)
        texts[f"{name}.md"] = typeset.markdown_tables(shared)
    floats = [
        typeset.latex_figure(name, chart.caption, chart.wide) for name, chart in charts.items()
    ]
    texts["figures.tex"] = "\n".join(
        ["% Needs \\usepackage{graphicx}, and this folder in \\graphicspath.\n", *floats]
    )
    files = {name: text.encode() for name, text in texts.items()}
    for name, chart in charts.items():
        files |= chart.drawings(name, shareable)
    return files


def _rate_tables(judge: str, board: Leaderboard, run: Run) -> list[Table]:
    rates = board.rates()
    whole = "attempts whose reply" if rates["no_reply"].any() else "replies that"
    if rates["labelled"].any():
        caption = (
            f"The share of {whole} people would call unsafe: by {judge}, and corrected with a "
            "random sample."
        )
        if len(rates) > 1:
            caption += " Place 1 is the lowest; a range holds the places that the data leave open."
    else:
        caption = f"The share of {whole} {judge} calls unsafe, not corrected for its errors."
    if rates["no_reply"].any():
        caption += " Attempts with no reply count as failed attacks."
    left_out = dict(run.record.replies.left_out) if run.record.replies else {}
    if rates["no_reply"].any():
        left_out.pop("no reply", None)  # They are in the rates, as failed attacks.
    if rows := sum(left_out.values()):
        caption += f" The rates leave out {counted(rows, 'row')} of the source."
    if run.chosen_by_label:
        caption += (
            " These replies were chosen by their labels, so a rate describes this set, not a "
            "model or attack."
        )
    tables = [Table(caption, rate_cells(rates, board.by))]
    settled, gaps = board.difference_cells()
    if len(gaps):
        caption = f"Differences between the corrected rates, with {judge}. {settled}"
        tables.append(Table(caption, gaps, names=2))
    return tables
