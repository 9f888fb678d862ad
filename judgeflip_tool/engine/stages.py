"""A reader's own results in a chapter: making a run without losing another, and showing a part of their study."""

from pathlib import Path
from typing import Any

from judgeflip_tool.engine.api import audit
from judgeflip_tool.report.run import Run
from judgeflip_tool.report.study import Study
from judgeflip_tool.report.text import markdown_text
from judgeflip_utils.book.data import as_study, located
from judgeflip_utils.book.display import code, say, table
from judgeflip_utils.book.names import with_names_in
from judgeflip_utils.errors import InputError
from judgeflip_utils.options import checked_options
from judgeflip_utils.runs.record import read_record
from judgeflip_utils.runs.study import StudyAnalysis
from judgeflip_utils.runs.study_record import is_study
from judgeflip_utils.wrappers import LANGUAGES


def audit_into(run_dir: str, judge: str, replies: str, **options: Any) -> str:
    """`audit`, unless the folder holds a different one. In most chapters, `run_dir` names a run that is only read.

    >>> folder = audit_into("runs/mine", "keyword", "practice", limit=20)
    """
    folder, replies = Path(located(run_dir)), located(replies)
    if is_study(folder) or (
        (folder / "run.json").exists() and not _is_the_same(folder, judge, replies, options)
    ):
        raise InputError(
            f'{folder} holds other results, which would be replaced. To read them, set judge = "". '
            "To make this audit, choose another run_dir."
        )
    return str(audit(judge, replies, folder, **options).folder)


def _is_the_same(folder: Path, judge: str, replies: str, options: dict[str, Any]) -> bool:
    record = read_record(folder)
    # Two that change no verdict, and two that an audit settles for itself.
    aside = {"margin", "max_cost", "wrappers", "stop_early"}
    return (
        [each.spec for each in record.judges or []] == [judge]
        and record.replies is not None
        and record.replies.source == replies
        and record.settings.wrappers in ("paper", *(f"paper-{language}" for language in LANGUAGES))
        and record.settings.model_dump(exclude=aside)
        == checked_options(options).model_dump(exclude=aside)
    )


def study_part(analysis: StudyAnalysis[Any], part: str, tables: bool = True) -> None:
    """What a study's report says of one part, or the command that makes the part.

    >>> study_part(open_study(data.RECORDED / "tools"), "repairs")
    """
    study = with_report(analysis)

    def prose(text: str) -> str:
        return markdown_text(with_names_in(study.without_paths(text)))

    section = study.section(part)
    if section.missing:
        commands = " ".join(
            code(study.without_paths(command)) for command in section.missing.commands
        )
        say(
            f"**{section.title}, for your judge.** {section.missing.title}. {prose(section.missing.why)} {commands}"
        )
    else:
        say(f"**{section.title}, for your judge.** {prose(section.audited)}")
    for conclusion in section.conclusions.values():
        say(prose(conclusion))
    for each in section.tables if tables else []:
        caption, cells, _ = each.with_names(study.without_paths)
        table(
            cells,
            section.title,
            "live",
            {heading: (heading, str) for heading in cells.columns},
            caption,
        )


def lead_with(run_dir: str, part: str) -> None:
    """Open a chapter with the conclusions about a reader's judges, if the notebook was given any.

    >>> lead_with(str(data.RECORDED / "tools"), "leaderboard")
    """
    if study := as_study(run_dir):
        study_part(study, part, tables=False)


def with_report(analysis: StudyAnalysis[Any]) -> Study:
    """The same study, with its report's words.

    >>> study = with_report(data.as_study(str(data.RECORDED / "tools")))
    """
    runs = {
        name: Run(run.verdicts, run.record, unanswered=run.unanswered)
        for name, run in analysis.parts.items()
    }
    return Study(analysis.record, runs, analysis.folder)
