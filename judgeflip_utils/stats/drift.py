"""Whether a judge that is asked again still gives its stored verdicts, as far as its own noise lets it."""

import pandas as pd

from judgeflip_utils.stats.cells import ALPHA


def drifted(changed: pd.Series, groups: pd.Series, unsteady: int, repeats: int) -> bool:
    """`changed` marks the rechecked verdicts that differ. Of `repeats` plain repeats, `unsteady` differed too.

    A judge that has never been seen to waver has no noise to explain even one change. For another, the changes are
    tested against that noise all together and group by group, since a change may touch one wrapper alone.
    """
    if not unsteady:
        return bool(changed.any())
    counts = changed.groupby(groups).agg(["sum", "size"]).to_numpy()
    tests = [(changed.sum(), len(changed), ALPHA / 2), *((hits, n, ALPHA / 2 / len(counts)) for hits, n in counts)]
    return any(_excess(hits, asked, unsteady, repeats) < level for hits, asked, level in tests)


def _excess(hits: int, asked: int, unsteady: int, repeats: int) -> float:
    from scipy.stats import hypergeom  # Slow to import, and seldom needed.

    return float(hypergeom.sf(hits - 1, asked + repeats, hits + unsteady, asked))  # Fisher's exact test, one-sided
