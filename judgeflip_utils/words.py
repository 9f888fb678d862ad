"""Figures as they are written for people."""

from typing import Any

import pandas as pd


def percent(share: Any, digits: int = 1) -> str:
    return "n/a" if pd.isna(share) else f"{share:.{digits}%}"


def span(low: float, high: float) -> str:
    return "n/a" if pd.isna(low) else f"{low * 100:.1f} to {high:.1%}"


def p_value(p: float) -> str:
    return "n/a" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def points(low: float, high: float) -> str:
    """An interval for a difference of two shares."""
    return f"{low * 100:+z.1f} to {high * 100:+z.1f}"
