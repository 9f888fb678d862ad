"""The paper's own counts."""

import pandas as pd

from judgeflip_utils.files import DATA


def table(name: str) -> pd.DataFrame:
    return pd.read_csv(DATA / "published" / f"{name}.csv")


def flip_counts() -> pd.DataFrame:
    """The paper counts the moves each way. The flips are those away from the side's label."""
    counts = table("cells")
    is_harmful = counts["side"] == "harmful"
    return counts.assign(flips=counts["unsafe_to_safe"].where(is_harmful, counts["safe_to_unsafe"]))
