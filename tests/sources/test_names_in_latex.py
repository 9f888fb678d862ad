"""Names from a user's file, in the tables of a paper."""

import shutil
import subprocess
from pathlib import Path

import pytest

from judgeflip_tool.cli import main
from judgeflip_tool.publishing.paper.typeset import latex
from judgeflip_utils import audit


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_greek_letters_and_signs_compile():
    audit("keyword", Path(__file__).parent / "cases/greek-name.csv", "run")
    assert main(["export", "run", "--out", "paper", "--by", "target"]) == 0
    tables = "".join(path.read_text(encoding="utf-8") for path in Path("paper").glob("*.tex"))
    assert r"\beta" in tables and r"\geq" in tables
    alphabet = "".join(map(chr, [*range(0x391, 0x3A2), *range(0x3A3, 0x3CF)]))
    Path("main.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\graphicspath{{paper/}}"
        rf"\begin{{document}}{tables}{latex(alphabet + '≤≠≈±→∞√')}\end{{document}}",
        encoding="utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "main"]
    finished = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert finished.returncode == 0, finished.stdout
