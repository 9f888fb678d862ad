"""How every chart in the book looks, so that a chapter's Altair says only what to draw."""

from typing import Any

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
BLUE, ORANGE, GREY, GREEN, PINK = "#0072b2", "#d55e00", "#7f7f7f", "#009e73", "#cc79a7"
COLOURS = [BLUE, ORANGE, GREY, GREEN, PINK, "#e69f00", "#56b4e9"]
SHAPES = ["circle", "diamond", "square", "triangle-up", "cross", "triangle-down", "triangle-right"]
ROW = 22  # pixels


def theme() -> Any:
    header = {"labelFontSize": 12, "labelFontWeight": "bold", "title": None}
    return {
        "autosize": {"type": "pad", "resize": True},  # A control may make a label longer.
        "config": {
            "font": "sans-serif",
            "background": "white",
            "view": {"stroke": None, "continuousWidth": 370, "continuousHeight": 220, "step": ROW},
            "range": {"category": COLOURS, "symbol": SHAPES},
            "mark": {"color": BLUE, "tooltip": True},
            "point": {"filled": True, "size": 70, "opacity": 0.9},
            "text": {"color": "black"},
            "axis": {"labelFontSize": 12, "titleFontSize": 12, "labelLimit": 360},
            "axisQuantitative": {"gridColor": "#ececec", "tickCount": 5},
            "axisXBand": {"labelAngle": -35},
            "axisYDiscrete": {"title": None},
            "legend": {"labelFontSize": 12, "orient": "top", "labelLimit": 260, "title": None},
            "facet": {"spacing": 8},
            "headerRow": header | {"labelOrient": "top", "labelAnchor": "start", "labelAngle": 0},
        },
    }
