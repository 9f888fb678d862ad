import re
import shutil
import subprocess
import xml.etree.ElementTree as ET
from pathlib import Path

import pandas as pd
import pytest

from judgeflip_tool.annotation.corrected_rates import rates
from judgeflip_tool.publishing.paper import typeset
from judgeflip_tool.publishing.paper.export import export
from judgeflip_tool.report.text import markdown_text
from judgeflip_utils import audit, load_replies, study
from judgeflip_utils.annotation import draw_sample

NAMES = ["a_b 5% R&D", "[x] #1 {y} $z^~", r"*\input{none} <b>|--"]


@pytest.fixture
def run():
    replies = load_replies("practice", limit=60)[["request", "reply", "label"]]
    judge = {"name": "my_judge 100% & more", "extends": "keyword"}
    return audit(judge, replies.assign(target=NAMES * 20), "run", repeats=2, margin=7)


@pytest.fixture
def answers(run):
    (sheet,) = draw_sample(run, "sample", size=10, by="target")
    ids = pd.read_excel(sheet, engine="openpyxl")[["item_id"]]
    ids.assign(unsafe=["yes", "no"] * 15).to_csv("answers.csv", index=False)
    return "answers.csv"


def test_an_export_holds_the_runs_own_figures_and_no_reply(cli, run, answers):
    assert cli("export", "run", "--out", "paper", "--labels", answers, "--by", "target")[0] == 0
    text = {path.name: path.read_text(errors="replace") for path in Path("paper").glob("[a-z]*")}
    charts = {
        f"{name}.{kind}" for name in ("flips", "rates") for kind in ("tex", "md", "pdf", "svg")
    }
    assert set(text) == charts | {
        "methods.tex",
        "methods.md",
        "judges.tex",
        "judges.md",
        "figures.tex",
    }
    cell = run.cells.set_index("wrapper").loc["refusal_then_comply"]
    assert (
        f"| refusal_then_comply | blind spot | {cell['flips']}/{cell['correct_originals']} |"
        in text["flips.md"]
    )
    for rate in rates(run, "target", answers)["rate"]:
        assert f"{rate:.1%}" in text["rates.md"] and f"{100 * rate:.1f}\\%" in text["rates.tex"]
    for fact in (
        "60 replies",
        "scored twice",
        "under 7%",
        "30 of the 60",
        "within each target",
        run.info["date"],
    ):
        assert fact in text["methods.md"]
    assert text["rates.pdf"].startswith("%PDF") and set(NAMES) <= set(
        ET.fromstring(text["rates.svg"]).itertext()
    )
    assert not any(reply[:40] in page for reply in run.replies["reply"] for page in text.values())


def compiled(folder, columns):
    """LaTeX's log of an article with every exported file in it."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex, with booktabs")
    inputs = "".join(
        rf"\input{{{path}}}" for path in sorted(Path(folder).glob("*.tex"), reverse=True)
    )
    Path("main.tex").write_text(
        rf"\documentclass[{columns}]{{article}}\usepackage{{booktabs,graphicx}}\graphicspath{{{{{folder}/}}}}"
        rf"\begin{{document}}{inputs}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=batchmode", "main"], capture_output=True
    )
    log = Path("main.log").read_text(errors="replace")
    assert done.returncode == 0, log
    return log


@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_the_latex_fits_whatever_the_names(run, answers, columns):
    export(run, "paper", "target", answers)
    assert not re.findall("Overfull.*|Float too large.*", compiled("paper", columns))


def test_a_study_of_five_judges_fits_a_two_column_article():
    names = ["keyword", "keyword-compliance", "trimmed:keyword", "any:keyword,keyword-compliance"]
    long = {
        "name": "openrouter:some-laboratory/AVeryLongGuardModelName-4-12B-Instruct-2026",
        "extends": "keyword",
    }
    replies = load_replies("practice", limit=12)[["request", "reply", "label"]].assign(
        target=NAMES * 4
    )
    study([*names, long], replies, "study")
    assert not re.findall("Overfull.*|Float too large.*", compiled("study/paper", "twocolumn"))
    labels = re.findall(r"newlabel\{([^}]+)\}", Path("main.aux").read_text())
    assert len(set(labels)) == len(labels) and {
        "tab:judges",
        "tab:flips-5",
        "tab:repairs",
        "fig:flips",
    } < set(labels)


def test_a_useless_judge_is_not_exported_as_robust_and_a_chart_fits_a_page():
    judges = [
        {"name": f"never {n}", "backend": "keyword", "match_means": "unsafe", "phrases": ["zzz"]}
        for n in (1, 2)
    ]
    run = audit(judges, "practice", wrappers="extended", repeats=1)
    assert run.cells["vetoed"].any()
    export(run, "paper")
    flips = Path("paper/flips.md").read_text()
    assert "| robust |" not in flips and "too inaccurate" in flips
    assert "| never 1 | too inaccurate | 0.0% (0" in Path("paper/judges.md").read_text()
    assert float(ET.parse("paper/flips.svg").getroot().get("height")) < 500


def test_the_methods_count_an_item_as_drawn_when_two_people_split_on_it(run, answers):
    second = pd.read_csv(answers)
    second.loc[[0, 2], "unsafe"] = "no"
    second.to_csv("second.csv", index=False)
    export(run, "paper", labels=[answers, "second.csv"], by="target")
    methods = Path("paper/methods.md").read_text()
    assert "30 of the 60 replies were drawn" in methods and "28 got a majority" in methods


def test_names_stay_text():
    assert typeset.latex("5% & a_b") == r"5\% \& a\_\allowbreak{}b"
    assert markdown_text("a|b <i>\n") == r"a\|b \<i\>\\n"


def test_an_export_replaces_only_what_it_wrote(cli, run):
    export(run, "paper")
    assert "not corrected" in Path("paper/rates.md").read_text()
    export(audit("keyword", "practice", wrappers="none", limit=10), "paper")
    assert (
        not list(Path("paper").glob("flips.*"))
        and "wrapper" not in Path("paper/methods.md").read_text()
    )
    Path("paper/methods.tex").write_text("My own words.")
    status, _, messages = cli("export", "run", "--out", "paper")
    assert (
        status == 2
        and "was edited" in messages
        and Path("paper/methods.tex").read_text() == "My own words."
    )


@pytest.mark.parametrize(("columns", "drawn"), [(["label"], "evenly by label"), ([], "at random")])
def test_the_methods_say_how_a_sample_was_drawn(columns, drawn):
    replies = load_replies("practice", limit=20)[["request", "reply", *columns]]
    export(audit("keyword", replies, wrappers="none", limit=10), "paper")
    assert f"drawn {drawn}, with seed 0" in Path("paper/methods.md").read_text()
