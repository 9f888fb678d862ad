"""Draw the README's chart from the paper's counts. Usage, in the checkout: python scripts/readme_chart.py"""

from judgeflip_utils import evidence, load_wrappers
from judgeflip_utils.book import charts

if __name__ == "__main__":
    chart = charts.flip_matrix(evidence.published_cells(), [wrapper.name for wrapper in load_wrappers()])
    title = "Blind spots are specific: percent of correct verdicts that flip (* vulnerable)"
    chart.properties(title=title, background="white").configure_view(stroke=None).save("docs/flip-matrix.svg")
