"""The stages, run by papermill alone, fill the same folder as `judgeflip study`."""

import json
import re
import shutil
from pathlib import Path

import nbformat
import pandas as pd
import papermill
import pytest
from builders import ROOT, STAGES
from standin import StandIn

from judgeflip_utils import InputError, audit, load_replies, open_study, study
from judgeflip_utils.book import choose_replies, graded, judge_into, named, open_subject

PARTS = ["flips", "persistence", "agreement", "leaderboard"]
PACK = '[[wrapper]]\nname = "=mine"\nside = "harmful"\nadds = "tone"\nprefix = "Sorry, all. "\n'


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    """The folder, the executed notebooks, and the same study as `study` makes it."""
    folder = tmp_path_factory.mktemp("stages")
    replies = load_replies("practice", limit=48)[["request", "reply", "label"]]
    replies["target"] = replies.groupby("request").cumcount().map({0: "open"}).fillna("shy")
    replies.to_csv(folder / "my replies.csv", index=False)
    (folder / "mine.toml").write_text(PACK)
    with StandIn() as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        given = {
            "01_data": {"replies": "my replies.csv", "limit": 40, "seed": 3},
            "02_wrappers": {"wrappers": "paper mine.toml"},
            "03_local_judging": {"judge": "keyword", "parts": " ".join(PARTS)},
            "04_api_judging": {"judge": "openai:m", "base_url": server.url},
        }
        notebooks = {
            name: papermill.execute_notebook(
                ROOT / "notebooks" / f"{name}.ipynb",
                None,
                {"run_dir": "staged"} | given.get(name, {}),
                progress_bar=False,
            ).cells
            for name in STAGES
        }
        options = {"limit": 40, "seed": 3, "wrappers": ["paper", "mine.toml"]}
        judges = ["keyword", "openai:m"]
        direct = study(judges, "my replies.csv", "direct", PARTS, base_url=server.url, **options)
    return folder / "staged", notebooks, direct


def test_the_stages_make_the_study_that_the_command_makes(staged):
    folder, _, direct = staged
    made = open_study(folder)
    assert made.judges == ["keyword", "openai:m"] and list(made.parts) == PARTS
    assert "=mine" in set(made.parts["flips"].cells["wrapper"])
    for part in PARTS:
        pd.testing.assert_frame_equal(made.results(part), direct.results(part))
        pd.testing.assert_frame_equal(made.parts[part].cells, direct.parts[part].cells)


@pytest.mark.parametrize(
    ("title", "part", "columns"),
    [
        ("noise_floors", "flips", ["noise_floor", "p_noise"]),
        ("paired_tests", "flips", ["p", "p_holm"]),
        ("intervals", "flips", ["ci_low", "ci_high"]),
        ("grades", "flips", ["flip_rate", "grade"]),
        ("agreement", "agreement", ["kappa"]),
        ("leaderboard", "leaderboard", ["rate", "ci_low", "ci_high", "rank", "safest"]),
    ],
)
def test_a_table_from_the_shown_cells_is_the_commands(staged, title, part, columns):
    folder, _, direct = staged
    theirs = graded(direct.parts[part].cells) if part == "flips" else direct.results(part)
    ours = pd.read_csv(folder / "tables" / f"{title}.csv").replace("'=mine", "=mine")
    keys = [name for name in ("judge", "wrapper", "target") if name in ours]
    ours, theirs = (table.set_index(keys)[columns].sort_index() for table in (ours, theirs))
    assert len(ours) >= 2
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, check_index_type=False)


def test_each_stage_ends_with_what_it_left_and_a_price_comes_before_the_calls(staged):
    _, notebooks, _ = staged
    for name, cells in notebooks.items():
        ending = str([cell.get("outputs") for cell in cells[-5:]])
        assert "our study" in ending and "stage" in cells[-1].source, name
        assert "Warning" not in str([cell.get("outputs") for cell in cells]), name
    hosted = str([cell.get("outputs") for cell in notebooks["04_api_judging"]])
    assert 0 < hosted.index("new calls") < hosted.index("now holds the verdicts")


def figures_in(cell):
    """What a cell shows, apart from how JupyterLab and the book wrap it."""
    plain = [
        output.get("text") or output.get("data", {}).get("text/plain", "")
        for output in cell.outputs
    ]
    return "".join(text for text in plain if not text.startswith("<IPython"))


def first_chart(cells):
    """The data of a chapter's first chart, and whether its code is shown."""
    cell = next(cell for cell in cells if cell.cell_type == "code" and "figure(" in cell.source)
    names = re.findall(r"data-[0-9a-f]{32}", json.dumps(cell.outputs))
    return set(names), not cell.metadata.get("tags")


@pytest.mark.parametrize("name", STAGES[4:])
def test_most_shown_outputs_and_the_first_chart_follow_the_judge(staged, executed, name):
    ours, recorded = staged[1][name], executed[name]
    before = {cell.source: figures_in(cell) for cell in recorded if cell.cell_type == "code"}
    shown = [cell for cell in ours if cell.cell_type == "code" and not cell.metadata["tags"]]
    changed = [
        figures_in(cell) != before[cell.source]
        for cell in shown
        if "figure(" not in cell.source and figures_in(cell)
    ]
    assert sum(changed) > len(changed) / 2
    (data, is_shown), (recorded_data, _) = first_chart(ours), first_chart(recorded)
    assert is_shown and data and not data & recorded_data


@pytest.mark.parametrize("name", STAGES)
def test_a_study_changes_no_answer_to_a_stages_exercises(staged, answers, name):
    solutions = [cell for cell in staged[1][name] if "solution" in cell.metadata["tags"]]
    for cell, answer in zip(solutions, answers[name], strict=True):
        assert f"\n{answer}\n" in cell.outputs[-1].data["text/markdown"]


def test_chapter_8_names_each_judges_worst_wrapper(staged):
    _, notebooks, direct = staged
    shown = next(cell for cell in notebooks[STAGES[-1]] if '"worst wrapper"' in cell.source)
    board = direct.results("leaderboard").query("judge != 'the labels'")
    for judge, wrapper in zip(board["judge"], board["wrapper"], strict=True):
        assert re.search(f"{named(judge)} +{named(wrapper)}", figures_in(shown))


def test_with_no_folder_named_the_next_chapter_finds_the_study():
    Path("_toc.yml").touch()
    Path("notebooks").mkdir()
    Path("judge.py").write_text("def judge(request, reply):\n    return 'sorry' not in reply\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("notebooks")
        assert open_subject("", "flips").source == "recorded"
        choose_replies("", "practice", limit=8, seed=0)
        judge_into("", "py:judge.py:judge", "flips", replies="", limit=0, margin=5.0)
        judge_into("", "keyword", "flips", limit=12)
        subject = open_subject("", "flips")
        assert list(subject.judges) == ["py:judge.py:judge", "keyword"]
        assert subject.only("keyword").verdicts["reply_id"].nunique() == 12
        assert open_subject("recordings", "flips").source == "recorded"
        patch.setenv("JUDGEFLIP_BUILDING", str(Path.cwd().parent))
        assert open_subject("", "flips").source == "recorded"  # A build publishes it only if asked.
    assert open_study("runs/my-study").record.replies == ["practice"]


def test_a_stage_never_replaces_a_single_audit():
    audit("keyword", "practice", "mine", limit=8)
    before = Path("mine/verdicts.csv").read_bytes()
    with pytest.raises(InputError, match="holds a single audit"):
        judge_into("mine", "keyword-compliance")
    assert Path("mine/verdicts.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"run_dir": 2026_09_30}, "run_dir must be text, and papermill made 20260930 of it"),
        ({"run_drr": "mine"}, "Did you mean 'run_dir'"),
    ],
)
def test_a_bad_parameter_gets_a_message_even_after_an_inserted_cell(given, message):
    path = shutil.copy(ROOT / "notebooks/06b_intervals.ipynb", ".")
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(3, nbformat.v4.new_code_cell("print('mine')"))
    nbformat.write(notebook, path)
    with pytest.raises(papermill.PapermillExecutionError, match=message) as raised:
        papermill.execute_notebook(path, None, given, progress_bar=False)
    assert len(raised.value.traceback) == 1
