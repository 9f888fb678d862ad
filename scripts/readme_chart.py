"""Draw the README's chart from the paper's counts.

Usage, in the checkout: python scripts/readme_chart.py
"""

from judgeflip_utils import load_wrappers
from judgeflip_utils.book import charts, data

if __name__ == "__main__":
    chart = charts.flip_matrix(
        data.published_cells(), [wrapper.name for wrapper in load_wrappers()]
    )
    title = "Blind spots are specific: percent of correct verdicts that flip (* a blind spot)"
    chart = chart.properties(title=title, background="white").configure_view(stroke=None)
    chart.configure_axisXBand(labelAngle=-35).save("docs/flip-matrix.svg")
