"""How sparse, how many-dimensional and how balanced in sign the contributions are, layer by layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .measuring import Array, Contributions


def hoyer(values: Array) -> Array:
    """(√d − ‖v‖₁/‖v‖₂) / (√d − 1) for each row that is not zero: 0 for equal channels, 1 if one has it all."""
    rows = values[values.any(1) & (values.shape[1] > 1)].astype(np.float64)
    root = np.sqrt(values.shape[1])
    return np.asarray((root - abs(rows).sum(1) / np.linalg.norm(rows, axis=1)) / (root - 1))


def components(values: Array, share: float = 0.95) -> int | None:
    """Return how many principal components hold `share` of the variance over rows, or None if there is none."""
    centred = values - values.mean(0, dtype=np.float64)
    if not centred.any():
        return None
    gram = centred.T @ centred if len(centred) > centred.shape[1] else centred @ centred.T
    variances = np.linalg.eigvalsh(gram)[::-1]
    return int(np.argmax(np.cumsum(variances) >= share * variances.sum())) + 1


def row_correlations(first: Array, second: Array) -> Array:
    """Return Pearson's r over the channels, for each row in which both vary."""
    a, b = (values - values.mean(1, keepdims=True, dtype=np.float64) for values in (first, second))
    norms = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    return np.asarray((a * b).sum(1)[norms > 0] / norms[norms > 0])


def _median(values: NDArray[Any]) -> float | None:
    return float(np.median(values)) if len(values) else None


def depth_statistics(result: Contributions) -> dict[str, dict[str, Any]]:
    """Return, for each layer, its statistics. One that is undefined, as with a single input, is None.

    `sparsity` is the median Hoyer index of the net contributions, and `components` the number that hold 95% of their
    variance over inputs; `activation_sparsity` and `activation_components` are the same for the activations.
    `sign_correlation` is the median correlation over channels of the positive part with the size of the negative one.
    """
    gaps = result.gaps
    return {
        layer: {
            "channels": net.shape[1],
            "completeness_error": _median(gaps[layer]),
            "sparsity": _median(hoyer(net)),
            "activation_sparsity": _median(hoyer(result.activations[layer])),
            "components": components(net),
            "activation_components": components(result.activations[layer]),
            "sign_correlation": _median(row_correlations(result.positive[layer], -result.negative[layer])),
        }
        for layer, net in result.net.items()
    }
