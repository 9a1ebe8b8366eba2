"""Two linear regressions. Each is fitted on (inputs, outputs) and gives a function of new inputs."""

from itertools import product

import numpy as np


def relative_error(predictions, outputs):
    wrong, right = (np.linalg.norm(a.reshape(len(a), -1), axis=1) for a in (predictions - outputs, outputs))
    return float(np.mean(wrong / right))


def library(axes, inputs, outputs):
    """Relative least squares on xᵃ∂ᵇf with a, b ≤ 3, f² and f³. Also gives the coefficients by (a, b) or by name.

    `axes` holds the start and the period of each axis. In two dimensions the sources xᵃ are added.
    """
    orders = [order for order in product(range(4), repeat=len(axes)) if sum(order) <= 3]

    def columns(f):
        dims = tuple(range(1, f.ndim))
        sized = list(zip(axes, f.shape[1:], strict=True))
        x = np.meshgrid(*(start + period * np.arange(n) / n for (start, period), n in sized), indexing="ij")
        k = np.meshgrid(*(2j * np.pi * np.fft.fftfreq(n, period / n) for (_, period), n in sized), indexing="ij")

        def monomial(variables, order):
            return np.prod([v**n for v, n in zip(variables, order, strict=True)], axis=0)

        spectrum = np.fft.fftn(f, axes=dims)
        derivatives = {b: np.fft.ifftn(monomial(k, b) * spectrum, axes=dims).real for b in orders}
        terms = {(*a, *b): monomial(x, a) * derivatives[b] for a in orders for b in orders}
        sources = {a: monomial(x, a) + 0 * f for a in orders} if len(axes) == 2 else {}
        return terms | sources | {"f**2": f**2, "f**3": f**3}

    weights = 1 / np.sqrt(np.mean(outputs**2, axis=tuple(range(1, outputs.ndim)), keepdims=True))
    terms = columns(inputs)
    design = np.column_stack([(weights * term).ravel() for term in terms.values()])
    scale = np.linalg.norm(design, axis=0)
    found = dict(zip(terms, np.linalg.lstsq(design / scale, (weights * outputs).ravel())[0] / scale, strict=True))
    return (lambda f: sum(found[name] * term for name, term in columns(f).items())), found


def dense(inputs, outputs, validation):
    """A matrix and an offset by ridge regression, with the penalty that is best on `validation`."""
    f, g = inputs.reshape(len(inputs), -1), outputs.reshape(len(outputs), -1)
    u, s, vt = np.linalg.svd(f - f.mean(axis=0), full_matrices=False)
    projected = u.T @ (g - g.mean(axis=0))

    def ridge(penalty):
        matrix = vt.T @ ((s / (s**2 + penalty))[:, None] * projected)
        return lambda new: ((new.reshape(len(new), -1) - f.mean(axis=0)) @ matrix + g.mean(axis=0)).reshape(new.shape)

    models = [ridge(penalty) for penalty in s[0] ** 2 * 10.0 ** np.arange(-28, 1)]
    return min(models, key=lambda model: relative_error(model(validation[0]), validation[1]))
