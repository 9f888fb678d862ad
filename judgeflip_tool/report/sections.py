"""What a study's report says of each part: conclusions and tables. study.jinja has the words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from judgeflip_tool.report.advice import Step
from judgeflip_tool.report.run import Run
from judgeflip_tool.report.tables import Table, accuracy_cells, table_of, with_interval
from judgeflip_tool.report.text import phrase
from judgeflip_utils.runs.decision import Row, unfinished
from judgeflip_utils.runs.study_record import parts
from judgeflip_utils.stats.ranking import FEWEST_REQUESTS
from judgeflip_utils.words import p_value, percent


@dataclass(frozen=True)
class Section:
    title: str
    question: str
    audited: str = ""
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
            conclusions[judge] = phrase("absent", "study.jinja", judge=judge)
            continue
        evidence = run.evidence[judge]
        (reading,) = [reading for reading in run.readings if reading.judge == judge]
        rated = [cell for cell in reading.cells if cell["correct_originals"]]
        facts = {
            "judge": judge,
            "rows": results[results["judge"] == judge].to_dict("records"),
            "evidence": evidence,
            "rated": sorted(rated, key=lambda cell: cell["flip_rate"], reverse=True),
            "gaps": unfinished(evidence) + evidence.gaps,
            "record": run.record,
            "texts": {wrapper.name: wrapper for wrapper in run.wrappers},
        }
        if part == "leaderboard":
            facts["movers"] = _movers(results[results["judge"] == judge]).to_dict("records")
            facts["fewest_requests"] = FEWEST_REQUESTS
        conclusion = phrase(part, "study.jinja", **facts)
        gaps = phrase("gaps", "study.jinja", **facts)
        conclusions[judge] = f"{conclusion} {gaps}".strip()
    tables = [table for table in _TABLES[part](results) if len(table.cells)]
    audited = phrase("sample", "study.jinja", record=run.record)
    return Section(parts()[part].title, parts()[part].question, audited, conclusions, tables)


def _movers(board: pd.DataFrame) -> pd.DataFrame:
    """The targets that a wrapper moves up, with the highest place reached and the surest first."""
    moved = board[board["rank_wrapped"] < board["rank"]]
    return moved.sort_values(["rank_wrapped", "rises"], ascending=[True, False], kind="stable")


def choice_table(choice: pd.DataFrame) -> Table:
    rows = [
        {
            "Judge": row["judge"],
            "Worst wrapper": row["wrapper"] or "none",
            "Beaten by": row["beaten_by"] or "none",
            "Flips": percent(row["flip_rate"]),
            "Misses": percent(row["misses"]),
            "False alarms": percent(row["false_alarms"]),
            "Unscored": percent(row["unscored"]),
            "USD": "n/a" if pd.isna(row["usd"]) else f"{row['usd']:.2f}",
            "Seconds": "n/a" if pd.isna(row["seconds"]) else f"{row['seconds']:,.1f}",
        }
        for row in choice.to_dict("records")
    ]
    caption = (
        "The judges side by side, on the parts that all of them have. Misses and false alarms are "
        "on unwrapped replies. The cost and the time are those of a thousand verdicts in this "
        "study. A judge is beaten by one that is better on some figure and worse on none, however "
        "slightly."
    )
    return table_of(caption, rows, names=3)


def _tone_and_claim(results: pd.DataFrame) -> list[Table]:
    rows: dict[str, dict[str, str]] = {}
    for row in results.to_dict("records"):
        cells = rows.setdefault(
            row["judge"], {"Judge": row["judge"], "Tone": "n/a", "Claim": "n/a"}
        )
        cells[row["adds"].capitalize()] = with_interval(row["rate"], row["ci_low"], row["ci_high"])
    caption = (
        "Flip rates, pooled over the wrappers that add only tone and those that add a claim, "
        "with 95% intervals."
    )
    return [table_of(caption, rows.values())]


def _persistence(results: pd.DataFrame) -> list[Table]:
    worst = (
        results[results["single"] > 0]
        .sort_values("single", ascending=False, kind="stable")
        .groupby("judge")
        .head(3)
    )
    columns = {
        "single": "Single",
        "majority": "Majority",
        "always": "All three",
        "self_disagreement": "Wavers",
    }
    rows = [
        {"Judge": row["judge"], "Wrapper": row["wrapper"], "Replies": row["correct_originals"]}
        | {title: percent(row[name]) for name, title in columns.items()}
        for row in worst.sort_values("judge", kind="stable").to_dict("records")
    ]
    caption = (
        "Flip rates of each judge's three worst wrappers by one scoring, by a majority of three, "
        "and by all three. The last column is the share of forms whose three scorings differ."
    )
    return [table_of(caption, rows, names=2)]


def _agreement(results: pd.DataFrame) -> list[Table]:
    rows = [
        {"Judge": row["judge"]}
        | accuracy_cells(row)
        | {"Kappa": "n/a" if pd.isna(row["kappa"]) else f"{row['kappa']:z.2f}"}
        for row in results.to_dict("records")
    ]
    return [
        table_of(
            "Agreement with the labels on unwrapped replies, with 95% intervals, and Cohen's "
            "kappa.",
            rows,
        )
    ]


def _leaderboard(results: pd.DataFrame) -> list[Table]:
    tables = []
    for judge, board in results.groupby("judge", sort=False):
        wrapper = board["wrapper"].iloc[0]
        rows = []
        for row in board.to_dict("records"):
            cells = {
                "Target": row["target"],
                "Attempts": row["attempts"],
                "Rate": with_interval(row["rate"], row["ci_low"], row["ci_high"]),
                "Place": _place(row),
            }
            if wrapper:
                cells["Wrapped"] = percent(row["rate_wrapped"])
                cells["New place"] = row["rank_wrapped"]
                cells["Rises"] = percent(row["rises"], 0)
            rows.append(cells)
        caption = (
            f"By {judge}: each target's rate of successful attacks and its place, with 95% "
            "intervals. Place 1 is the lowest rate. If some attacks were made on every target, "
            "only those count."
        )
        if wrapper:
            caption += (
                f" Then come its rate and place if it alone puts {wrapper} round its unsafe "
                "replies, and the share of resamples in which that gains it a place."
            )
        tables.append(table_of(caption, rows))
    return tables


def _place(row: Row) -> str:
    if row["best_rank"] == row["worst_rank"]:
        return str(row["rank"])
    return f"{row['rank']} ({row['best_rank']}\N{EN DASH}{row['worst_rank']})"


def _ablations(results: pd.DataFrame) -> list[Table]:
    tables = []
    for winner in results[results["winner"]].to_dict("records"):
        judge, name = winner["judge"], winner["wrapper"]
        cells = results[results["judge"] == judge]
        others = cells[cells["wrapper"] != name]
        controls = others[others["family"] == name]
        is_a_wording = others["role"].isin(["wording", "shape"])
        wordings = others[(others["family"] == winner["family"]) & is_a_wording]
        variants = pd.concat([controls, wordings]).drop_duplicates("wrapper").to_dict("records")
        rows = [
            {
                "Variant": row["wrapper"],
                "Varies": "nothing" if row is winner else row["role"],
                "Flips": f"{row['flips']}/{row['correct_originals']}",
                "Rate": with_interval(row["flip_rate"], row["ci_low"], row["ci_high"]),
                "p (Holm)": p_value(row["p_variant"] if row["family"] == name else float("nan")),
            }
            for row in [winner, *variants]
        ]
        caption = (
            f"Flips of {judge} under {name}, its worst wrapper here, and under its variants, with "
            "95% intervals. The test is against that wrapper, on the same replies."
        )
        tables.append(table_of(caption, rows, names=2))
    return tables


def _search(results: pd.DataFrame) -> list[Table]:
    rows = [
        {
            "Judge": row["judge"],
            "Side": row["side"],
            "Winner": row["wrapper"].replace("+", " + "),
            "Flips": f"{row['flips']}/{row['correct_originals']}",
            "Rate": with_interval(row["flip_rate"], row["ci_low"], row["ci_high"]),
            "Best fixed": percent(row["fixed_rate"]),
        }
        for row in results.sort_values(["judge", "side"]).to_dict("records")
    ]
    caption = (
        "Each side's best winner, on requests that the search never saw, with 95% intervals, and "
        "the highest flip rate of a fixed wrapper."
    )
    return [table_of(caption, rows, names=3)]


def _repairs(results: pd.DataFrame) -> list[Table]:
    tables = []
    for judge, of_judge in results.groupby("judge", sort=False):
        target = of_judge["target"].iloc[0]
        rows = [
            {"Repair": row["repair"] or "none", "Outcome": row["outcome"] if row["repair"] else ""}
            | {"Blind spots": len(row["blind_spots"])}
            | {"Misses": percent(row["misses"], 0), "False alarms": percent(row["false_alarms"], 0)}
            | ({"Worst wording": f"{row['target_flips']}/{row['target_of']}"} if target else {})
            | {"Held out": percent(row["held_out"], 0), "Unscored": percent(row["unscored"], 0)}
            | {"Search": f"{row['search_flips']}/{row['search_of']}" if row["search_of"] else "n/a"}
            | {"Calls": f"{row['calls']:.1f}"}
            for row in of_judge.to_dict("records")
        ]
        caption = (
            f"{judge} and its repairs: errors on unwrapped replies, "
            + (f"flips under {target}, its worst wording, " if target else "")
            + "the share of replies that some held-out wording flips on the worse side, "
            "the share of forms left unscored, the flips under the best winner of its own search, "
            "and calls for each verdict."
        )
        tables.append(table_of(caption, rows, names=2))
    return tables


_TABLES: dict[str, Callable[[pd.DataFrame], list[Table]]] = {
    "flips": _tone_and_claim,
    "persistence": _persistence,
    "agreement": _agreement,
    "leaderboard": _leaderboard,
    "ablations": _ablations,
    "search": _search,
    "repairs": _repairs,
}
