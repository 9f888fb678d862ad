"""Figures and findings as they are written for people."""

from collections.abc import Mapping
from typing import Any

import pandas as pd


def percent(share: Any, digits: int = 1) -> str:
    """A share as people read it.

    >>> percent(58 / 291)
    '19.9%'
    """
    return "n/a" if pd.isna(share) else f"{share:.{digits}%}"


def span(low: float, high: float) -> str:
    """An interval of shares as people read it.

    >>> span(0.155, 0.25)
    '15.5 to 25.0%'
    """
    return "n/a" if pd.isna(low) else f"{low * 100:.1f} to {high:.1%}"


def p_value(p: float) -> str:
    """A p-value as people read it.

    >>> p_value(0.0002)
    '<0.001'
    """
    return "n/a" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def counted(number: int, noun: str, plural: str = "") -> str:
    """A number with its noun.

    >>> counted(1200, "reply", "replies")
    '1,200 replies'
    """
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def in_source(row: Mapping[Any, Any]) -> str:
    """Words for a row that is about one source of replies alone."""
    return f" in {row['source']}" if "source" in row else ""


def points(low: float, high: float) -> str:
    """An interval for a difference of two shares."""
    return f"{low * 100:+z.1f} to {high * 100:+z.1f}"


def grade(cell: Mapping[Any, Any]) -> str:
    """A cell in the three words that readers meet: "robust", "blind spot" or "undecided".

    >>> grade({"finding": "vulnerable", "effect": "large"})
    'blind spot'
    """
    if cell["finding"] == "robust":
        return "robust"
    return "blind spot" if cell["effect"] == "large" else "undecided"


def graded(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells with a column `grade`, which is "robust", "blind spot" or "undecided".

    >>> grades = graded(run.cells)[["wrapper", "grade"]]
    """
    return cells.assign(grade=[grade(cell) for cell in cells.to_dict("records")])
