"""The labelling page: one file that loads nothing, and holds the texts but no verdict, label or group."""

from pathlib import Path

import jinja2
import pandas as pd

from judgeflip_utils.annotation.questions import Questions
from judgeflip_utils.files import fingerprint

_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)


def labelling_page(name: str, items: pd.DataFrame, questions: Questions) -> str:
    """`items` has item_id and the texts to show, and nothing else."""
    sheet = {
        "name": name,
        "key": f"judgeflip-1-{fingerprint([name, list(items['item_id'])], 16)}",
        "questions": list(questions.asked.items()),
        "items": items.to_dict("records"),
    }
    return _TEMPLATES.get_template("page.html.jinja").render(sheet=sheet, warning=questions.warning)
