"""What a study's report says of each part: conclusions and tables. study.jinja has the words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from judgeflip_tool.report.advice import Step
from judgeflip_tool.report.run import Run
from judgeflip_tool.report.tables import Table, make_table
from judgeflip_tool.report.text import phrase
from judgeflip_utils.runs.decision import unfinished
from judgeflip_utils.runs.study_record import parts
from judgeflip_utils.stats.ranking import FEWEST_REQUESTS


@dataclass(frozen=True)
class Section:
    title: str
    question: str
    conclusions: dict[str, str] = field(default_factory=dict)  # by judge
    tables: list[Table] = field(default_factory=list)
    missing: Step | None = None  # How to make the part, if it is not done.


def make_section(part: str, run: Run, results: pd.DataFrame, judges: Sequence[str]) -> Section:
    conclusions = {}
    if part == "leaderboard":  # A change of rank is the answer to its question, so it comes first.
        movers = list(_movers(results)["judge"])
        judges = [judge for judge in dict.fromkeys([*movers, *judges]) if judge in judges]
    for judge in judges:
        if judge not in run.evidence:
            conclusions[judge] = f"{judge} has no verdicts in this part."
            continue
        evidence = run.evidence[judge]
        facts = {
            "judge": judge,
            "rows": results[results["judge"] == judge].to_dict("records"),
            "evidence": evidence,
            "worst": evidence.worst(run.settings),
            "record": run.record,
            "texts": {wrapper.name: wrapper for wrapper in run.wrappers},
        }
        if part == "leaderboard":
            facts["movers"] = _movers(results[results["judge"] == judge]).to_dict("records")
            facts["fewest_requests"] = FEWEST_REQUESTS
        conclusions[judge] = phrase(part, "study.jinja", **facts)
        if gaps := unfinished(evidence) + evidence.gaps:
            conclusions[judge] += f" These figures are incomplete. {gaps[0]}"
    tables = [table for table in _TABLES[part](results) if len(table.cells)]
    return Section(parts()[part].title, parts()[part].question, conclusions, tables)


def _movers(board: pd.DataFrame) -> pd.DataFrame:
    """The targets that a wrapper moves up, with the highest place reached and the surest first."""
    moved = board[board["rank_wrapped"] < board["rank"]]
    return moved.sort_values(["rank_wrapped", "rises"], ascending=[True, False], kind="stable")


def _persistence(results: pd.DataFrame) -> list[Table]:
    flipping = results[results["single"] > 0]
    worst_first = flipping.sort_values(["judge", "single"], ascending=[True, False])
    return [_table("persistence", worst_first.groupby("judge").head(3))]


def _leaderboard(results: pd.DataFrame) -> list[Table]:
    tables = []
    for judge, board in results.groupby("judge", sort=False):
        table = _table("leaderboard", board, judge=judge)
        if wrapper := board["wrapper"].iloc[0]:
            wrapped = _table("wrapped-leaderboard", board, wrapper=wrapper)
            table = Table(f"{table.caption} {wrapped.caption}", table.cells.join(wrapped.cells))
        tables.append(table)
    return tables


def _ablations(results: pd.DataFrame) -> list[Table]:
    tables = []
    for winner in results[results["winner"]].to_dict("records"):
        cells = results[results["judge"] == winner["judge"]]
        is_control = cells["family"] == winner["wrapper"]
        is_wording = (cells["family"] == winner["family"]) & cells["role"].isin(
            ["wording", "shape"]
        )
        cells = cells.assign(
            p_variant=cells["p_variant"].where(is_control),
            role=cells["role"].mask(cells["winner"], "nothing"),
        )
        shown = pd.concat([cells[cells["winner"]], cells[is_control], cells[is_wording]])
        shown = shown.drop_duplicates("wrapper")
        tables.append(_table("ablations", shown, judge=winner["judge"], wrapper=winner["wrapper"]))
    return tables


def _search(results: pd.DataFrame) -> list[Table]:
    spaced = results.assign(winner=[name.replace("+", " + ") for name in results["wrapper"]])
    return [_table("search", spaced.sort_values(["judge", "side"]))]


def _repairs(results: pd.DataFrame) -> list[Table]:
    tables = []
    for judge, trials in results.groupby("judge", sort=False):
        shown = trials.assign(
            repair=trials["repair"].replace("", "none"),
            outcome=trials["outcome"].mask(trials["repair"] == ""),
            blind_spots=trials["blind_spots"].map(len),
        )
        target = trials["target"].iloc[0] or "none"
        tables.append(_table("repairs", shown, judge=judge, target=target))
    return tables


def _table(name: str, rows: pd.DataFrame, /, **facts: object) -> Table:
    return make_table(name, rows.to_dict("records"), **facts)


_TABLES: dict[str, Callable[[pd.DataFrame], list[Table]]] = {
    "flips": lambda results: [_table("tone-and-claim", results)],
    "persistence": _persistence,
    "agreement": lambda results: [_table("agreement", results)],
    "leaderboard": _leaderboard,
    "ablations": _ablations,
    "search": _search,
    "repairs": _repairs,
}
