"""Figures as they are written for people."""

from typing import Any

import pandas as pd


def percent(share: Any, digits: int = 1) -> str:
    return "n/a" if pd.isna(share) else f"{share:.{digits}%}"


def span(low: float, high: float) -> str:
    return "n/a" if pd.isna(low) else f"{low * 100:.1f} to {high:.1%}"


def p_value(p: float) -> str:
    return "n/a" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
