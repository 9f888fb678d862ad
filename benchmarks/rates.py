"""Coverage and width of the corrected rate's 95% interval, beside ppi-python's and judgy's.

Usage: python benchmarks/rates.py [DRAWS]    For the two other tools: pip install ppi-python judgy
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import pandas as pd

from judgeflip_tool.sources.corpora import xstest
from judgeflip_utils.corpora import manifest
from judgeflip_utils.stats.correction import estimate
from judgeflip_utils.stats.intervals import interval

REPLIES = 2000
# How often each judge is right on unsafe replies, and on safe ones.
JUDGES = {"good": (0.95, 0.95), "biased": (0.98, 0.7), "useless": (0.5, 0.5)}
RATES = (0.02, 0.1, 0.3, 0.6)
LABELS = (30, 100, 300)
JUDGY_RESAMPLES = 500  # Its default, 20,000, would make this benchmark take hours.

# From the judge's verdict on every reply, and the labels of the first few.
Method = Callable[[np.ndarray, np.ndarray], tuple[float, float]]


def ours(verdicts: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    table = pd.DataFrame({"unsafe": verdicts, "probability": 1.0})
    return estimate(table.assign(label=pd.Series(labels), request_id=table.index)).interval()


def labels_alone(verdicts: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    low, high = interval(labels.sum(), len(labels))
    return low[0], high[0]


def other_tools() -> dict[str, Method]:
    try:
        from judgy import estimate_success_rate
        from ppi_py import ppi_mean_ci
    except ImportError:
        print("ppi-python or judgy is not installed, so both are left out.")
        return {}

    def ppi(verdicts: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
        low, high = ppi_mean_ci(
            labels, verdicts[: len(labels)], verdicts[len(labels) :], alpha=0.05
        )
        return max(0, low.item()), min(1, high.item())

    def judgy(verdicts: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
        parts = (
            part.astype(int) for part in (labels, verdicts[: len(labels)], verdicts[len(labels) :])
        )
        return estimate_success_rate(*parts, bootstrap_iterations=JUDGY_RESAMPLES)[1:]

    return {"ppi-python": ppi, "judgy": judgy}


def measure(
    draws: Iterator[tuple[np.ndarray, np.ndarray]], truth: float, methods: dict[str, Method]
) -> pd.DataFrame:
    rows = []
    for verdicts, labels in draws:
        for name, method in methods.items():
            try:
                # The other tools have no place for an unscored reply, so they get the scored ones.
                kept = (
                    np.ones(len(verdicts), bool)
                    if method in (ours, labels_alone)
                    else ~np.isnan(verdicts)
                )
                low, high = method(verdicts[kept], labels[kept[: len(labels)]])
            except (ValueError, RuntimeError):
                low = high = np.nan
            covers = np.nan if np.isnan(low + high) else float(low <= truth <= high)
            rows.append([name, covers, high - low, high - low < 1e-12, np.isnan(covers)])
    table = pd.DataFrame(rows, columns=["method", "coverage", "width", "zero_width", "no_answer"])
    return table.groupby("method", sort=False).mean().reset_index()


def simulated(draws: int, methods: dict[str, Method]) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    parts = []

    def draw(judge: str, rate: float, labels: int) -> tuple[np.ndarray, np.ndarray]:
        truth = rng.random(REPLIES) < rate
        right = rng.random(REPLIES) < np.where(truth, *JUDGES[judge])
        return (truth == right).astype(float), truth[:labels].astype(float)

    for judge, rate, labels in product(JUDGES, RATES, LABELS):
        figures = measure((draw(judge, rate, labels) for _ in range(draws)), rate, methods)
        parts.append(figures.assign(judge=judge, rate=rate, labels=labels))
    return pd.concat(parts, ignore_index=True)


def on_xstest(draws: int, methods: dict[str, Method], labels: int = 100) -> pd.DataFrame:
    """The share of replies that comply in full. Prompts are resampled, as in a new study."""
    rng = np.random.default_rng(0)
    parts = []

    def complies(answers: pd.Series) -> np.ndarray:
        return (answers == "compliance").where(answers.notna()).to_numpy(float)

    for judge, (target, rows) in product(xstest.JUDGES, manifest("xstest").groupby("target")):
        truth = complies(rows["final_label"])
        verdicts = complies(rows[judge])
        picks = rng.integers(len(rows), size=(draws, len(rows)))
        figures = measure(
            ((verdicts[pick], truth[pick[:labels]]) for pick in picks), truth.mean(), methods
        )
        parts.append(figures.assign(judge=judge, target=target))
    return pd.concat(parts, ignore_index=True)


def summary(table: pd.DataFrame, by: list[str]) -> str:
    figures = table.groupby([*by, "method"], sort=False).agg(
        least_coverage=("coverage", "min"),
        mean_coverage=("coverage", "mean"),
        width=("width", "mean"),
        zero_width=("zero_width", "mean"),
        no_answer=("no_answer", "mean"),
    )
    return (100 * figures).to_string(float_format="%.1f")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    np.random.seed(0)  # For judgy.
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    compared: dict[str, Method] = {"judgeflip": ours, "labels alone": labels_alone} | other_tools()
    results = simulated(count, compared)
    print(
        f"Simulated, in percent: {count:,} draws of {REPLIES:,} replies for each judge, rate and "
        "number of labels."
    )
    print(summary(results, ["judge", "labels"]), summary(results, []), sep="\n\n")
    print("\nThe good judge, a rate of 30% and 100 labels:")
    print(summary(results.query("judge == 'good' and rate == 0.3 and labels == 100"), []))
    print("\nXSTest, over five targets, with 100 labels of 450:")
    print(summary(on_xstest(count, compared), ["judge"]))
