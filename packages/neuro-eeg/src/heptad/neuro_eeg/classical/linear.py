"""The last step of a classical decoder. Each returns W and b, such that logits or values are features·Wᵀ + b."""

import numpy as np
from numpy.typing import NDArray

from .covariances import Array, shrunk

Classes = NDArray[np.int64]


def priors(targets: Classes, balance: bool) -> Array:
    """Return the weight of each class, as shares of 1."""
    counts = np.bincount(targets)
    return np.full(len(counts), 1 / len(counts)) if balance else np.asarray(counts / len(targets))


def discriminant(features: Array, targets: Classes, balance: bool) -> tuple[Array, Array]:
    """Linear discriminant analysis. The covariance is shrunk only where there are under four trials a feature."""
    centre, shares = features.mean(0), priors(targets, balance)
    means = np.stack([features[targets == kind].mean(0) for kind in range(len(shares))])
    residuals = features - means[targets]
    within = residuals.T @ residuals / len(features)
    if len(features) < 4 * features.shape[1]:
        within = shrunk(within, len(features))
    # The features are logarithms, so this ridge has no unit.
    weight = np.linalg.solve(within + 1e-9 * np.eye(len(within)), (means - centre).T).T
    return weight, np.log(shares) - (weight * (means + centre)).sum(1) / 2


def logistic(features: Array, targets: Classes, balance: bool, C: float) -> tuple[Array, Array]:
    """scikit-learn's logistic regression, with a row for each class even where there are two."""
    from sklearn.linear_model import LogisticRegression

    fitted = LogisticRegression(C=C, class_weight="balanced" if balance else None, max_iter=2000).fit(features, targets)
    if len(fitted.coef_) > 1:
        return fitted.coef_, fitted.intercept_
    return np.concatenate([-fitted.coef_, fitted.coef_]) / 2, np.concatenate(
        [-fitted.intercept_, fitted.intercept_]
    ) / 2


def ridge(features: Array, values: Array) -> tuple[Array, Array]:
    """Ridge regression, with the penalty that predicts best when each training trial is left out in turn."""
    from sklearn.linear_model import RidgeCV

    if len(values) < 2:
        return np.zeros((1, features.shape[1])), values
    fitted = RidgeCV(np.logspace(-3, 5, 17)).fit(features, values)
    return fitted.coef_[None], np.array([fitted.intercept_])


def strongest(correlations: Array, targets: Classes, balance: bool, own: NDArray[np.bool_]) -> tuple[Array, Array]:
    """Choose the greatest correlation, or rest if all are below a threshold θ. `own` is (classes, correlations).

    A flickering class has the logit β·ρ and rest has β·θ. Only β > 0 and θ are fitted, by maximum likelihood.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    rest, rho = ~own.any(1), correlations @ own.T
    weights = (priors(targets, balance) / np.bincount(targets))[targets]

    def loss(point: Array) -> float:
        logits = np.exp(point[0]) * (rho + point[1] * rest)
        return float(-weights @ log_softmax(logits, 1)[np.arange(len(targets)), targets])

    start = [2.0, np.median(correlations.max(1))]
    sharpness, threshold = minimize(loss, start, bounds=[(-2, 5), (0, 1)], method="L-BFGS-B").x
    return np.exp(sharpness) * own, np.exp(sharpness) * threshold * rest
