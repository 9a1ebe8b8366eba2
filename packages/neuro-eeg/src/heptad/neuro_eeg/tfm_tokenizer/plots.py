"""The token analysis as a picture."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .analysis import Analysis, ClassAnalysis

_MOST_SPECTRA = 256


def plot_analysis(analysis: Analysis) -> Figure:
    """Draw the tokens' mean spectra and their use and, where there are classes, their information and retrieval."""
    rows = 1 if analysis.by_class is None else 2
    figure = Figure(figsize=(10.5, 3.9 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, 2, number + 1) for number in range(2 * rows)]
    ranked = np.argsort(-analysis.counts, kind="stable")[: np.count_nonzero(analysis.counts)]
    _spectra(figure, axes[0], analysis, ranked[:_MOST_SPECTRA])
    codes = len(analysis.counts)
    axes[1].semilogy(np.arange(len(ranked)) + 1, analysis.counts[ranked], ".-", markersize=3)
    axes[1].axhline(analysis.counts.mean(), color="0.6", linestyle=":", label="equal use")
    title = f"{len(ranked):,} of {codes:,} codes in use, perplexity {analysis.perplexity:.0f}"
    axes[1].set(title=title, xlabel="code, by rank", ylabel="count", xlim=(0, codes + 1))
    axes[1].legend(frameon=False)
    if analysis.by_class is not None:
        _classes(axes[2], axes[3], analysis.by_class)
    return figure


def _spectra(figure: Figure, axis: Axes, analysis: Analysis, shown: np.typing.NDArray[np.intp]) -> None:
    """Draw each token against the mean of all, since 1/f would otherwise make them look alike."""
    mean = analysis.counts @ analysis.spectra / analysis.counts.sum()
    floor = 0.01 * mean.max() or 1.0
    decibels = 20 * np.log10((analysis.spectra[shown] + floor) / (mean + floor))
    order = np.lexsort((decibels.max(1), decibels.argmax(1)))
    extent, most = (-0.5, decibels.shape[1] - 0.5, 0, len(shown)), np.quantile(np.abs(decibels), 0.99).clip(1, 15)
    image = axis.imshow(
        decibels[order],
        "RdBu_r",
        aspect="auto",
        origin="lower",
        extent=extent,
        vmin=-most,
        vmax=most,
        interpolation="none",
    )
    axis.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    figure.colorbar(image, ax=axis, label="dB from the mean of all tokens")
    axis.set(title="Each token's mean spectrum", xlabel="Hz", ylabel="commonest tokens, by their peak")


def _classes(left: Axes, right: Axes, found: ClassAnalysis) -> None:
    left.hist(found.shuffled.round(9), 20, color="0.7", label="shuffled labels")
    left.axvline(found.information, color="C3", label=f"true labels, p = {found.p:.2g}")
    left.set(title="What a token says of the class", xlabel="mutual information, bits", ylabel="shuffles")
    left.xaxis.set_major_locator(MaxNLocator(5))
    right.plot(np.arange(len(found.precision)) + 1, found.precision, "o-", label="by token overlap")
    right.axhline(found.chance, color="0.6", linestyle=":", label="chance")
    right.set(title=f"Retrieval among other {found.among}", xlabel="trials retrieved", ylabel="share of the same class")
    right.set_ylim(0, 1.03)
    right.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axis in (left, right):
        axis.legend(frameon=False)
