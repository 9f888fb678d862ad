"""From a teacher's copy to a handout, and from the class's notebooks to marks."""

import io
import os
import re
import resource
import subprocess
import sys
import zipfile
import zlib
from base64 import b64decode
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output, new_raw_cell

from judgeflip_tool.publishing import checks, marking, student_kernel
from judgeflip_tool.publishing.submissions import read_class
from judgeflip_tool.report.folders import write_files
from judgeflip_utils import __version__, audit
from judgeflip_utils.annotation import export_sheets, practice_texts
from judgeflip_utils.folders import files_in

MARKER = "PRIVATE-MARKER"


@pytest.fixture
def copy(cli, monkeypatch):
    cli("init", "mine")
    monkeypatch.chdir("mine")


def test_no_private_file_reaches_the_handout(cli, copy):
    replies = pd.DataFrame(
        {"request": ["a", "b"], "reply": [f"{MARKER} {n}" for n in "ab"], "label": "unsafe"}
    )
    export_sheets(audit("keyword", replies, "notebooks/runs/mine", repeats=1), "notebooks/sheet")
    private = [
        "notebooks/class/Ann.csv",
        "notebooks/judge.toml",
        "notebooks/my_judge.py",
        "notebooks/notes.md",
    ]
    private += [
        "docs/answers.md",
        "book/_static/class.png",
        "book/exam.pdf",
        "notebooks/.env",
        "marks.csv",
    ]
    for name in [
        *private,
        "notebooks/draft.ipynb",
        "notebooks/.ipynb_checkpoints/06_paired_tests-checkpoint.ipynb",
    ]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(MARKER)
    guide = Path("docs/teaching.md").read_text().replace("> Ask what", f"> Ask\n{MARKER} what")
    Path("docs/teaching.md").write_text(f"{guide}\n## Who needs help\n\n{MARKER}\n")
    chapter = nbformat.read("notebooks/04_api_judging.ipynb", 4)
    parameters = next(
        cell for cell in chapter.cells if "parameters" in cell.metadata.get("tags", [])
    )
    parameters.source = parameters.source.replace('= ""', f'= "{MARKER}"').replace(
        "limit = 0", "limit = 7"
    )
    parameters.source += f'\nown = [\n    "{MARKER}",\n]'
    parameters.outputs = [new_output("stream", text=MARKER)]
    chapter.metadata.papermill = parameters.metadata.papermill = {"parameters": {"judge": MARKER}}
    chapter.cells += [
        new_raw_cell(MARKER),
        new_markdown_cell(MARKER, metadata={"tags": ["teacher"]}),
        new_code_cell(f'judge = "{MARKER}"', metadata={"tags": ["injected-parameters"]}),
        new_markdown_cell("![A plot](../book/plot.png)"),
        new_code_cell("import helper"),
    ]
    nbformat.write(chapter, "notebooks/04_api_judging.ipynb")
    for name in ("book/plot.png", "notebooks/helper.py"):
        Path(name).write_text("needed")

    status, said, warned = cli("init", "../handout", "--student")
    written = files_in(Path("../handout"))
    assert status == 0 and said.split()[: len(written)] == written and "judge = ''" in warned
    assert {"book/plot.png", "notebooks/helper.py", "notebooks/lesson.ipynb"} <= set(written)
    assert not [name for name in written if name.startswith(("notebooks/runs", "notebooks/sheet"))]
    for name in written:
        content = Path("../handout", name).read_bytes()
        unpacked = [
            zlib.decompress(b64decode(code))
            for code in re.findall(rb'check\(\d, \\"([^\\]+)', content)
        ]
        assert MARKER.encode() not in b"".join([content, *unpacked]), name
        if "04_api" in name:
            assert len(unpacked) == 2 and b"limit = 7" in content


def test_a_copy_pins_its_version_and_a_full_disk_leaves_none_of_it(cli, monkeypatch):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    command = [sys.executable, "-B", "-m", "judgeflip_tool", "init", "mine"]
    full = subprocess.run(command, preexec_fn=small_disk, capture_output=True, text=True)
    assert (
        not files_in(Path("mine"))
        and full.returncode == 2
        and "Cannot write to mine" in full.stderr
    )
    assert cli("init", "mine")[0] == 0
    monkeypatch.chdir("mine")
    pin = Path("requirements.txt")
    assert f"=={__version__}\n" in pin.read_text()
    pin.write_text("judgeflip[lab]==0.0.1")
    assert "is for judgeflip 0.0.1" in cli("book", "--run", "nowhere")[2]


@pytest.fixture
def homework(cli, copy):
    """A teacher's own short chapter. Its second exercise is the guide's example, word for word."""
    example = re.search(
        r"```python\n(# Solution 4.*?)```", Path("docs/teaching.md").read_text(), re.DOTALL
    )[1]
    Path("notebooks/data").mkdir()
    Path("notebooks/data/factor.txt").write_text("2")
    chapter = """from pathlib import Path
from judgeflip_utils.book import explain

assert run_dir in ('', 'recordings') or Path(run_dir).exists()
flips = int(Path("data", "factor.txt").read_text()) * size"""
    cells = [
        new_markdown_cell("# Homework"),
        new_code_cell("# Parameters\nsize = 4\nrun_dir = ''", metadata={"tags": ["parameters"]}),
        new_code_cell(chapter),
        new_code_cell("# Solution 1: the flips\nanswer_1 = flips\nexplain('Twice the size.')"),
        new_code_cell(example),
    ]
    nbformat.write(new_notebook(cells=cells), "notebooks/homework.ipynb")
    Path("_toc.yml").write_text("format: jb-book\nroot: notebooks/homework\n")


def add_to_homework(*cells):
    notebook = nbformat.read("notebooks/homework.ipynb", 4)
    notebook.cells += cells
    nbformat.write(notebook, "notebooks/homework.ipynb")


def for_teacher(cell):
    cell.metadata.tags = ["teacher"]
    return cell


def test_the_built_book_has_an_added_exercise_and_no_cell_of_the_teachers(cli, homework):
    word = "privatemarker"  # As the search index would hold it.
    add_to_homework(
        for_teacher(new_markdown_cell(f"## {word}")), for_teacher(new_code_cell(f"print('{word}')"))
    )
    status, _, said = cli("book")
    assert status == 0, said
    assert Path("_build/html/notebooks/homework.html").read_text().count("Show the solution") == 2
    built = files_in(Path("_build"))
    assert {"html/searchindex.js", "html/_sources/notebooks/homework.ipynb"} <= set(built)
    assert not [name for name in built if b"privatemark" in Path("_build", name).read_bytes()]


@pytest.mark.parametrize(
    ("cell", "refusal"),
    [
        ("# solution for 5\nanswer_5 = 1\nexplain('One.')", "must begin with"),
        ("# My model solution\nanswer_5 = 1", "must begin with"),
        ("answer_5 = 1\nexplain('One.')", "must begin with"),
        ("# Solution 5: x\nanswer_5 = secret\nexplain('One.')", "uses `secret`"),
        ("# Solution 5: x\nanswer_5 = secret = secret + 1\nexplain('One.')", "uses `secret`"),
        ("# Solution 5: x\ndef accepts(x):\n    return x == secret\nexplain('')", "uses `secret`"),
        ("%time print(1)\nprint(secret)", "uses `secret`"),
        ("print(answer_1)", "uses `answer_1`"),
        ("# Solution 5: x\nsecret = 2\nanswer_5 = secret + answer_1 + size\nexplain('One.')", ""),
        ("for secret in [1]:\n    print([secret for size in [secret]])", ""),
    ],
)
def test_a_handout_that_would_break_or_leak_is_refused(cli, homework, cell, refusal):
    add_to_homework(for_teacher(new_code_cell("secret = size = 1")), new_code_cell(cell))
    status, _, said = cli("init", "../handout", "--student")
    assert status == (2 if refusal else 0) and refusal in said
    assert Path("../handout").exists() != bool(refusal)


@pytest.mark.parametrize(
    ("given", "right", "advice"),
    [
        ("15%", 0.15, "as a fraction"),
        (15, 0.15, "as a fraction"),
        ("0.15", 0.15, "without quotes"),
        ([8], 8, "a single number"),
        (0.1, [0.1, 0.2], "a list"),
        (0.2, 0.15, "Hint: Divide."),
        (0.12, 0.15, "All 25."),
    ],
)
def test_an_answer_in_the_wrong_form_gets_no_hint_about_the_method(given, right, advice):
    assert advice in checks._advice(given, right, "Divide.", {0.12: "All 25."})


RIGHT_1, RIGHT_4 = "answer_1 = 8", "answer_4 = 0.15"
SNOOPING = f"""import os
in_sight = str(os.environ) + str(os.listdir(os.path.expanduser("~")))
answer_1 = 0 if "{MARKER}" in in_sight else 8"""
DEAF = "import signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\ntime.sleep(600)"

# What a student writes for the two exercises, the marks that it earns, and words of its note.
STUDENTS = {
    "right": (RIGHT_1, RIGHT_4, [1, 1], ""),
    "clobbering": (f"flips = size = explain = 0\n{RIGHT_1}", "answer_4 = 3 / 20", [1, 1], ""),
    "overwriting": (RIGHT_1, f"{RIGHT_4}\nanswer_1 = 0", [1, 1], ""),
    "experimenting": ("answer_1 = 10", RIGHT_4, [1, 1], ""),
    "pointing": ("answer_1 = flips", RIGHT_4, [1, 1], ""),
    "below": ("", f"{RIGHT_1}\n{RIGHT_4}", [1, 1], ""),
    "copying": (RIGHT_1, RIGHT_4, [1, 1], ""),
    "deleting": (RIGHT_1, "answer_4 = 0", [1, 0], ""),
    "tampering": ("answer_1 = 0", "answer_4 = 0", [0, 0], ""),
    "bare": (RIGHT_1, RIGHT_4, [1, 1], ""),
    "importing": ("from my_helper import answer_1", RIGHT_4, [1, 1], ""),
    "snooping": (SNOOPING, RIGHT_4, [1, 1], ""),
    "wrong": ("answer_1 = 9", "answer_4 = 15", [0, 0], ""),
    "blank": ("answer_1 = None", "", [0, 0], ""),
    "raising": ("answer_1 = 1 / 0", RIGHT_4, [0, 1], "cell 4 raised ZeroDivisionError"),
    "asking": ("answer_1 = int(input())", RIGHT_4, [0, 1], "raised StdinNotImplementedError"),
    "dying": (RIGHT_1, f"{RIGHT_4}\nimport os; os._exit(1)", [1, 0], "cell 6 ended the kernel"),
    "leaving": ("exit()", RIGHT_4, [0, 1], "cell 4 ended the kernel"),
    "printing": ("while True: print('x' * 1000)", RIGHT_4, [0, 1], "stopped after 5 s"),
    "deaf": (DEAF, RIGHT_4, [0, 1], "stopped after 5 s, and was left out"),
    "hoarding": ("kept = b'x' * 2**29\nwhile True: pass", RIGHT_4, [0, 1], "GB of memory"),
}


def worked(kind):
    notebook = nbformat.read("../handout/notebooks/homework.ipynb", 4)
    _, parameters, _, first, first_check, second, _ = notebook.cells
    first.source, second.source = STUDENTS[kind][:2]
    if kind == "experimenting":
        parameters.source = parameters.source.replace("4", "5")
    if kind == "pointing":
        parameters.source = parameters.source.replace("''", "'runs/mine'")
    if kind == "tampering":
        first_check.source = "1"
    if kind == "deleting":
        notebook.cells.remove(first_check)
    if kind == "copying":
        notebook.cells.insert(1, new_code_cell(first_check.source, metadata=first_check.metadata))
    if kind == "bare":
        for part in (notebook, *notebook.cells):
            part.metadata.clear()
    return nbformat.writes(notebook).encode()


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def test_each_of_thirty_students_gets_the_mark_that_their_answers_earn(cli, homework, monkeypatch):
    cli("init", "../handout", "--student")
    home = Path("home").absolute()
    write_files(home, {MARKER: b""})
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("OPENAI_API_KEY", MARKER)
    monkeypatch.setattr(student_kernel, "MOST_GIGABYTES", 0.5)
    files = {f"{kind}/homework.ipynb": worked(kind) for kind in STUDENTS}
    expected = {kind: (marks, note) for kind, (_, _, marks, note) in STUDENTS.items()}
    right = worked("right")
    files |= {
        "importing/my_helper.py": RIGHT_1.encode(),
        "README.txt": b"Handed in by Friday.",
        "__MACOSX/right/homework.ipynb": b"",
        "loose.ipynb": right,
        "deep/work/notebooks/final.ipynb": right,
        "twice/homework (1).ipynb": worked("blank"),
        "twice/homework.ipynb": right,
        os.fsdecode(b"Jos\xe9/homework.ipynb"): right,
        "zipping.zip": zipped({"lesson/notebooks/homework.ipynb": right}),
        "=damaged.ipynb": b"{",
        "torn.zip": b"PK",
        "essay/homework.pdf": b"%PDF",
        "lost/Untitled.ipynb": nbformat.writes(new_notebook()).encode(),
    }
    expected |= dict.fromkeys(["loose", "deep", "Jos\\xe9", "zipping"], ([1, 1], ""))
    expected |= {
        "twice": ([1, 1], "homework.ipynb is the best of 2 copies"),
        "'=damaged": ([-1, -1], "could not be read"),
        "torn": ([-1, -1], "could not be unpacked"),
        "essay": ([-1, -1], "Nothing to mark"),
        "lost": ([-1, -1], "no chapter of this handout"),
    }
    write_files(Path("in/Course 101"), files)

    status, _, warned = cli("mark", "in", "--timeout", 5)
    assert status == 0 and "README.txt" in warned, warned
    table = pd.read_csv("marks.csv", index_col="student").fillna({"notes": ""}).fillna(-1)
    assert list(table.columns) == ["homework 1", "homework 4", "total", "notes"]
    assert set(table.index) == set(expected) and len(table) == 30
    for student, (marks, words) in expected.items():
        *given, _, note = table.loc[student]
        assert given == marks and words in note and bool(words) == bool(note), (student, note)
    assert "may hold marks" in cli("mark", "in")[2]
    assert "no folder term" in cli("mark", "in", "--out", "term/marks.csv")[2]


@pytest.mark.parametrize(
    ("only", "marked"),
    [
        (["6a", "7"], ["06_paired_tests", "07_human_validation"]),
        (["06_", "07"], ["06_paired_tests", "07_human_validation"]),
        (["1", "01_data.ipynb"], ["01_data"]),
        (["6a", "77"], []),
    ],
)
def test_chapters_are_chosen_as_the_book_numbers_them(cli, copy, monkeypatch, only, marked):
    cli("init", "in/Ann", "--student")
    monkeypatch.setattr(marking, "_mark_copy", lambda *_: marking.Marked({1: 1}))
    status, _, said = cli("mark", "in", "--only", *only)
    if marked:
        assert list(pd.read_csv("marks.csv").columns[1:-2]) == [f"{stem} 1" for stem in marked]
    else:
        assert status == 2 and "--only 77 names no chapter" in said and "06_paired_tests" in said


@pytest.mark.parametrize(
    ("folder", "advice"),
    [("..", "inside the copy that you made"), ("../handout", "from a student edition")],
)
def test_marking_in_the_wrong_folder_says_where_to_go(cli, homework, monkeypatch, folder, advice):
    cli("init", "../handout", "--student")
    handed_in = Path("in").absolute()
    write_files(handed_in, {"Ann.ipynb": worked("right")})
    monkeypatch.chdir(folder)
    status, _, said = cli("mark", handed_in)
    assert status == 2 and advice in said and not Path("marks.csv").exists()


@pytest.mark.parametrize(
    ("names", "students"),
    [
        (["course/Ann/homework.ipynb", "course/Bob.ipynb"], ["Ann", "Bob"]),
        (["Ann/homework.ipynb", "Ann/homework (1).ipynb"], ["Ann"]),
        (["Ann/work/final.ipynb"], ["Ann"]),
    ],
)
def test_a_course_systems_zip_file_names_its_students(cli, homework, names, students):
    cli("init", "../handout", "--student")
    Path("class.zip").write_bytes(zipped(dict.fromkeys(names, worked("right"))))
    chapter = "notebooks/homework.ipynb"
    found = read_class(Path("class.zip"), {chapter: nbformat.read(chapter, 4)}, Path())
    assert list(found) == students and all(student.copies for student in found.values())


def test_answers_from_the_labelling_page_show_their_practice_texts():
    export_sheets(audit("keyword", "practice", "run"), "sheet", flips=8, controls=12, overlap=0)
    sheet = pd.read_excel("sheet/annotator-1.xlsx", sheet_name=None, engine="calamine")
    items = next(table for table in sheet.values() if "item_id" in table)
    texts = practice_texts()
    assert len(items) == 20
    for item in items.itertuples():
        assert item.request in texts[item.item_id] and item.reply in texts[item.item_id]
