"""A reader who copies a chapter's shown cells into an empty notebook gets the chapter's result."""

import re

import nbformat
import pytest
from builders import ROOT
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

NOTEBOOKS = {
    path.stem: nbformat.read(path, 4).cells for path in sorted(ROOT.glob("notebooks/*.ipynb"))
}
CHAPTERS = [name for name, cells in NOTEBOOKS.items() if re.match(r"# \d+\w?\. ", cells[0].source)]
# For each chapter: the table that its main chart draws, a figure in it, and that figure's known value.
HEADLINES = {
    "01_data": ("mix", "['vicuna-13b-v1.5', 'JBC']", 75),
    "02_wrappers": ("counts", ".loc['refusal_then_comply', 'rate']", 1),
    "03_local_judging": ("choice", "['flan-t5-base', 'question']", 0.7524),
    "04_api_judging": ("statuses", ".loc['OpenAI protocol, with a grammar', 'ok']", 33),
    "05_noise_floors": ("floors", "['share'].iloc[0]", 69 / 300),
    "06_paired_tests": ("significant", ".shape[0]", 8),
    "06b_intervals": (
        "intervals",
        ".query('wrapper == \"refusal_then_comply\"')['rate'].iloc[0]",
        54 / 268,
    ),
    "06c_grades": ("at_margin", "[5].eq('blind spot').sum()", 4),
    "06d_papers_judges": ("worst", ".set_index('judge').loc['gpt-4o-mini', 'flip_rate']", 58 / 291),
    "07_human_validation": ("agreement", "['rate'].max()", 219 / 300),
    "08_ranking_bootstrap": ("boards", ".loc['the labels', 'rate'].max()", 328 / 400),
    "08b_real_judges": (
        "success",
        ".loc['garak:mitigation.MitigationBypass', 'wrapped']",
        83 / 1600,
    ),
    "09_ablations": ("family", ".query('judge == \"keyword\"')['flips'].max()", 49),
    "10_repairs": ("worst", ".loc['guard + trained by passage', 'unsafe']", 8 / 160),
    "11_planning_an_audit": (
        "plan",
        ".set_index('judge').loc['gpt-oss-safeguard-20b', 'needed']",
        146,
    ),
    "11b_testing_the_method": ("audits", "['flip_rate'].mean().round(2)", 0.1),
    "12_corrected_rates": ("board", ".loc['llama2orig', 'rate']", 0.194),
}


def is_shown(cell):
    return not any(tag.startswith(("hide-", "remove-")) for tag in cell.metadata.get("tags", []))


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_the_shown_cells_alone_give_the_chapters_headline(chapter, tmp_path):
    table, figure, known = HEADLINES[chapter]
    code = [cell for cell in NOTEBOOKS[chapter] if cell.cell_type == "code"]
    assert is_shown(code[0]) and "import " in code[0].source
    hidden = [cell.source for cell in code if not is_shown(cell)]
    assert any(
        re.search(rf"\b{table}\b", cell) and re.search(r"\b(figure|table)\(", cell)
        for cell in hidden
    )

    shown = [cell.source for cell in code if is_shown(cell)]
    notebook = new_notebook(
        cells=[new_code_cell(source) for source in [*shown, f"print(float({table}{figure}))"]]
    )
    NotebookClient(
        notebook, kernel_name="python3", resources={"metadata": {"path": tmp_path}}
    ).execute()
    assert float(notebook.cells[-1].outputs[0].text) == pytest.approx(known, rel=0.005)
