"""The transfer-learning paper's baselines, which learn from frozen features without a federation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

CLASSICAL = {"knn": "k-nearest neighbours", "adaboost": "AdaBoost", "xgboost": "XGBoost"}


def fit_and_predict(
    kind: str, features: NDArray[Any], labels: NDArray[Any], queries: NDArray[Any], *, classes: int, seed: int
) -> NDArray[np.float64]:
    """Each query's probabilities. A class that the training cases lack has none."""
    present, numbered = np.unique(labels, return_inverse=True)
    probabilities = np.zeros((len(queries), classes))
    if len(present) > 1 and len(queries):
        probabilities[:, present] = _learner(kind, len(labels), seed).fit(features, numbered).predict_proba(queries)
    else:
        probabilities[:, present] = 1
    return probabilities


def _learner(kind: str, cases: int, seed: int) -> Any:
    if kind == "xgboost":
        from xgboost import XGBClassifier

        return XGBClassifier(colsample_bynode=0.1, max_bin=64, random_state=seed, n_jobs=1)
    from sklearn.ensemble import AdaBoostClassifier
    from sklearn.neighbors import KNeighborsClassifier

    return KNeighborsClassifier(min(5, cases)) if kind == "knn" else AdaBoostClassifier(random_state=seed)
