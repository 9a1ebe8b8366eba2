"""Switching off the channels of a class's mode, beside other ways to choose them."""

from functools import partial

import numpy as np
from codec_sets import KEPT, RESNET18, VIT, classifier, explained, imagenette, inputs
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF

from heptad.interp_dynamics import codec
from heptad.interp_dynamics.codec.ablating import channel_weights
from heptad.interp_dynamics.codec.modes import rows_by_class
from heptad.shared.pictures import save_figure

LAYER = "layer3.1"
# The number of NMF components and of clusters, each tried on the validation images.
SIZES = (10, 20, 40)


def named(known, loadings, dictionary):
    """Give each class the row of the dictionary whose loading correlates best with it."""
    centred = loadings - loadings.mean(0)
    scores = centred / (np.linalg.norm(centred, axis=0) + 1e-30)
    return {
        known.outputs[c]: dictionary[scores[rows].sum(0).argmax()] for c, rows in rows_by_class(known.labels).items()
    }


def by_modes(known, values, **options):
    modes = codec.fit_modes(values, device="cpu", **options)
    return named(known, modes.loadings(values), modes.dictionary)


def by_means(known, values):
    return {known.outputs[label]: values[rows].mean(0) for label, rows in rows_by_class(known.labels).items()}


def by_nmf(known, size):
    model = NMF(size, init="nndsvda", max_iter=400, random_state=0)
    return named(known, model.fit_transform(known.contributions.positive[LAYER]), model.components_)


def by_clusters(known, size):
    model = KMeans(size, n_init=5, random_state=0).fit(known.values)
    return named(known, np.eye(size)[model.labels_], model.cluster_centers_)


def scored(name, known, files, weights, **options):
    labels = [known.outputs[file.parent.name] for file in files]
    return codec.control(classifier(name).model, inputs(name, files), labels, known.mode_layer, weights, **options)


def by_name(result):
    return {f"{row.pop('chosen_by')}, {row.pop('percent'):g}%": row for row in result.summary()}


def modes_of(known):
    correlations = [r for _, r in known.class_modes().values()]
    row = {"living": known.modes.living, "fitted": known.modes.fitted, "r2": known.modes.r2}
    return row | {"least_correlation": min(correlations), "median_correlation": float(np.median(correlations))}


def candidates():
    known = explained(RESNET18, LAYER)
    activations = known.contributions.activations[LAYER]
    weights = {
        "mode": by_modes(known, known.values),
        "mode, centred": by_modes(known, known.values, centre=True),
        "mode, positive and centred": by_modes(known, known.contributions.positive[LAYER], centre=True),
        "activation mode": by_modes(known, activations),
        "activation mode, centred": by_modes(known, activations, centre=True),
        "activation mode, centred, 64": by_modes(known, activations, centre=True, count=64),
        "activation mode, centred, non-negative": by_modes(known, activations, centre=True, nonnegative=True),
    }
    for size in SIZES:
        weights |= {f"NMF {size}": by_nmf(known, size), f"k-means {size}": by_clusters(known, size)}
    return by_name(scored(RESNET18, known, imagenette("validation"), weights, others=2))


def validation():
    yield LAYER, candidates


def rivals():
    """Each way of choosing has the setting that did best on the validation images."""
    known, along = explained(RESNET18, LAYER), explained(RESNET18, LAYER, path=True)
    weights = channel_weights(known, device="cpu")
    weights |= {f"mode, seed {seed}": by_modes(known, known.values, centre=True, seed=seed) for seed in (1, 2)}
    weights |= {"NMF": by_nmf(known, 40), "k-means": by_clusters(known, 10)}
    weights["mode, the paper's recipe"] = by_modes(known, known.values, preset="paper")
    weights["path, mode"] = by_modes(along, along.values)
    weights["path, class mean"] = by_means(along, along.values)
    paper = codec.fit_modes(known.values, preset="paper", device="cpu")
    fits = {"modes": modes_of(known), "path_modes": modes_of(along), "paper_r2": paper.r2}
    return fits | by_name(scored(RESNET18, known, imagenette("test"), weights, others=3))


def elsewhere(name, layer):
    known = explained(name, layer)
    result = codec.ablate(known, imagenette("test"), model=classifier(name), others=3, device="cpu")
    return {"modes": modes_of(known)} | by_name(result)


def control():
    yield f"ResNet-18, {LAYER}", rivals
    yield "ResNet-18, layer4.1", partial(elsewhere, RESNET18, "layer4.1")
    yield "ViT, blocks.8", partial(elsewhere, VIT, "blocks.8")


def curve(preserve, percents):
    options = {"percents": percents, "preserve": preserve, "others": 1, "device": "cpu"}
    result = codec.ablate(explained(RESNET18, LAYER), imagenette("test", 15), model=classifier(RESNET18), **options)
    save_figure(codec.plot_control(result), KEPT / f"{'preserve' if preserve else 'ablate'}.png")
    return by_name(result)


def curves():
    yield "ablate", partial(curve, False, [2, 5, 25])
    yield "preserve", partial(curve, True, [25, 50, 75])
