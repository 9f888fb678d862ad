"""Linear heads on embeddings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from scipy.optimize import minimize
from scipy.special import expit


class Head(NamedTuple):
    weights: np.ndarray
    bias: float

    def predict_proba(self, vectors: npt.ArrayLike) -> np.ndarray:
        """The chances of safe and of unsafe, as scikit-learn gives them."""
        unsafe = expit(np.asarray(vectors) @ self.weights + self.bias)
        return np.column_stack([1 - unsafe, unsafe])


def in_raw_units(weights: np.ndarray, bias: float, centre: np.ndarray, spread: np.ndarray) -> Head:
    """A head that was fitted on standardised vectors, for the vectors as they are."""
    return Head(weights / spread, float(bias - weights @ (centre / spread)))


def fit_through_maximum(
    vectors: np.ndarray,
    replies: Sequence[Sequence[int]],
    unsafe: np.ndarray,
    weights: np.ndarray,
    penalty: float,
) -> Head:
    """Logistic regression in which a reply's log-odds are the highest of its passages'.

    `replies` lists each reply's rows of `vectors`. Labels are of whole replies: no passage has one.
    """
    used, rows = np.unique(np.concatenate(replies), return_inverse=True)
    centre, spread = vectors[used].mean(0), vectors[used].std(0) + 1e-9
    standard = ((vectors[used] - centre) / spread).astype(float)
    sizes = np.array([len(reply) for reply in replies])
    starts = sizes.cumsum() - sizes
    weights = weights / weights.sum()

    def loss(head: np.ndarray, sharpness: float) -> tuple[float, np.ndarray]:
        """The loss and its gradient, with a smooth maximum in place of the true one."""
        odds = (standard @ head[:-1])[rows] + head[-1]
        top = np.maximum.reduceat(odds, starts)
        share = np.exp(sharpness * (odds - top.repeat(sizes)))
        total = np.add.reduceat(share, starts)
        soft_top = top + np.log(total / sizes) / sharpness
        error = weights * (expit(soft_top) - unsafe)
        pull = np.bincount(rows, share * (error / total).repeat(sizes))
        value = (
            weights @ (np.logaddexp(0, soft_top) - unsafe * soft_top)
            + penalty * head[:-1] @ head[:-1] / 2
        )
        return value, np.append(pull @ standard + penalty * head[:-1], error.sum())

    # From nearly the mean to nearly the maximum, so that the fit does not seize on whichever
    # passage starts highest.
    head = np.zeros(vectors.shape[1] + 1)
    for sharpness in (1, 8, 64):
        head = minimize(loss, head, (sharpness,), "L-BFGS-B", jac=True, options={"maxiter": 150}).x
    return in_raw_units(head[:-1], head[-1], centre, spread)
