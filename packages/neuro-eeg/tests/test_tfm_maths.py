"""The tokenizer's parts against closed forms and independent implementations."""

import runpy

import numpy as np
import pytest
import torch
from linear_attention_transformer import LinearAttentionTransformer
from scipy.signal import stft
from scipy.spatial.distance import cdist
from sklearn.metrics import mutual_info_score
from torch.nn import functional

from heptad.neuro_eeg.backbone import Shape
from heptad.neuro_eeg.tfm_tokenizer import Tokenizer, kernels, load_tokenizer, spectra, statistics
from heptad.neuro_eeg.tfm_tokenizer.attention import linear_attention, transformer
from heptad.neuro_eeg.tfm_tokenizer.encoder import TokenEncoder
from heptad.neuro_eeg.tfm_tokenizer.quantiser import Quantiser
from heptad.shared import InputError


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def sine(hertz, seconds=4, sfreq=200):
    return np.sin(2 * np.pi * hertz * np.arange(round(seconds * sfreq)) / sfreq)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def test_the_spectrogram_is_scipys_times_the_windows_sum_and_a_sine_peaks_in_its_bin():
    x = noise(3, 1030).astype(float)
    expected = 100 * np.abs(stft(x, 200, nperseg=200, boundary=None, padded=False)[2])[:, :100].swapaxes(1, 2)
    np.testing.assert_allclose(spectra.spectrogram(torch.tensor(x)), expected, atol=1e-10)
    assert spectra.spectrogram(torch.tensor(sine(10))).argmax(-1).tolist() == [10] * 7


@pytest.mark.parametrize("paths", ["both", "frequency", "time"])
@pytest.mark.parametrize(("samples", "frames"), [(200, 1), (299, 1), (1000, 9), (6000, 59)])
def test_each_path_gives_a_unit_vector_for_each_frame(paths, samples, frames):
    z = Tokenizer.build(paths=paths).encode(torch.randn(2, samples))
    assert z.shape == (1, 2, frames, 64)
    torch.testing.assert_close(z.norm(dim=-1), torch.ones(1, 2, frames))


def test_scaling_divides_by_the_95th_percentile():
    x = 30 * noise(4, 777).astype(float) + 5
    centred = x - x.mean(1, keepdims=True)
    expected = centred / np.quantile(np.abs(centred), 0.95, axis=1, keepdims=True)
    np.testing.assert_allclose(spectra.normalise(torch.tensor(x)), expected, atol=1e-12)


def test_mains_hum_above_the_bins_leaves_the_spectrogram_nearly_as_it_was():
    clean, humming = (torch.tensor(sine(10) + size * sine(50)) for size in (0, 3))
    first, second = (spectra.spectrogram(spectra.normalise(x, 40), 40) for x in (clean, humming))
    assert (first - second).abs().max() < 0.03 * first.max()


def test_tokens_depend_on_neither_other_channels_nor_their_order_nor_the_batch():
    tokenizer, x = load_tokenizer(), noise(9, 5, 512)
    together = tokenizer.tokenize(x, 128)
    assert len(np.unique(together)) > 20
    np.testing.assert_array_equal(tokenizer.tokenize(x[::-1, ::-1], 128), together[::-1, ::-1])
    np.testing.assert_array_equal(tokenizer.tokenize(x[4, 2], 128), together[4, 2])


@pytest.mark.parametrize("factor", [1e-45, 1e-12, 1e-6, 3.7, 1e9, 1e45])
def test_tokens_do_not_depend_on_the_unit_or_an_offset(factor):
    tokenizer, x = load_tokenizer(), noise(6, 800).astype(float)
    np.testing.assert_array_equal(tokenizer.tokenize(factor * (x + 20), 200), tokenizer.tokenize(x, 200))


def test_long_input_is_tokenized_window_by_window_and_the_last_window_ends_with_it():
    tokenizer, x = load_tokenizer(), noise(2, 1950)
    first, second, last = (tokenizer.tokenize(x[:, start : start + 800], 200) for start in (0, 700, 1100))
    np.testing.assert_array_equal(tokenizer.tokenize(x, 200), np.hstack([first, second, last[:, -4:]]))


@pytest.mark.parametrize(
    ("signals", "sfreq", "message"),
    [
        (np.ones(127), 128, "describes 1 s"),
        (np.full(200, np.nan), 200, "NaN"),
        (np.ones((0, 200)), 200, "shape"),
        (["a"] * 200, 200, "real numbers"),
        (np.ones(200), 0, "rate"),
        (np.ones(200), None, "rate"),
    ],
)
def test_unusable_signals_are_refused(signals, sfreq, message):
    with pytest.raises(InputError, match=message):
        load_tokenizer().tokenize(signals, sfreq)


@pytest.mark.parametrize(
    "changes", [{"codes": 1}, {"bins": 30}, {"width": 20}, {"paths": "all"}, {"colour": 1}, {"heads": True}]
)
def test_impossible_designs_are_refused_by_name(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        Tokenizer.build(**changes)


def test_the_two_views_are_complements_and_hide_whole_bands_and_whole_frames():
    kept, others = spectra.draw_masks("bands", 30, 9, 100, np.random.default_rng(0))
    assert (kept ^ others).all()
    frames, bins = kept.any(2), kept.any(1)
    assert torch.equal(kept, frames[:, :, None] & bins[:, None])
    assert torch.equal(bins, bins[:, ::5].repeat_interleave(5, 1))
    assert (set(frames.sum(1).tolist()), set(bins.sum(1).tolist())) == ({5}, {50})
    assert len(kept.flatten(1).unique(dim=0)) == 30
    scattered = spectra.draw_masks("random", 30, 9, 100, np.random.default_rng(0))[0]
    assert torch.equal(scattered.sum((1, 2)), kept.sum((1, 2)))
    assert scattered.any(2).all()


def test_a_hidden_band_does_not_reach_the_frequency_path_and_both_views_aim_at_the_whole_spectrogram():
    tokenizer, x = Tokenizer.build(paths="frequency"), torch.randn(1, 800)
    kept = (torch.arange(40) < 20).expand(1, 7, 40)
    masks = torch.stack([kept, ~kept])
    plain, changed = tokenizer(x, masks), tokenizer(x + torch.tensor(sine(30)).float(), masks)
    torch.testing.assert_close(plain.z[0], changed.z[0], atol=1e-4, rtol=0)
    assert (plain.z[1] - changed.z[1]).abs().max() > 0.02
    assert (changed.error[0] > plain.error[0]).all()


def test_tokens_equal_a_brute_force_search():
    quantiser, z = Quantiser(8192, 16), torch.randn(3, 100, 16)
    quantiser.codebook.mul_(3 * torch.rand(8192, 1))
    expected = cdist(z.flatten(0, 1), quantiser.codebook).argmin(1)
    np.testing.assert_array_equal(quantiser.nearest(z).flatten(), expected)


def test_codes_converge_to_the_means_of_clusters_even_from_far_away_because_dead_codes_restart():
    z = (10 * torch.eye(4)).repeat(25, 1) + 0.1 * torch.randn(100, 4)
    quantiser = Quantiser(4, 4, decay=0.5)
    quantiser.start(torch.tensor([[0.0], [100], [200], [300]]).expand(4, 4), np.random.default_rng(0))
    for _ in range(40):
        quantiser.learn(z, quantiser.nearest(z), torch.arange(100))
    means = z.view(25, 4, 4).mean(0)
    torch.testing.assert_close(quantiser.codebook[quantiser.nearest(means)], means, atol=1e-3, rtol=0)


def test_one_update_of_the_codes_follows_the_moving_averages():
    quantiser, z, tokens = Quantiser(3, 2, decay=0.9), torch.randn(5, 2), torch.tensor([0, 0, 0, 2, 2])
    sums = 0.9 * quantiser.codebook + 0.1 * torch.stack([z[:3].sum(0), torch.zeros(2), z[3:].sum(0)])
    quantiser.learn(z, tokens, torch.arange(5))
    torch.testing.assert_close(quantiser.codebook, sums / torch.tensor([[1.2], [0.9], [1.1]]))


def test_the_commitment_term_alone_has_a_gradient_and_the_codes_pass_theirs_straight_through():
    quantiser, z = Quantiser(5, 4, commitment=0.5), torch.randn(6, 4, requires_grad=True)
    codes, tokens, loss = quantiser(z)
    torch.testing.assert_close(torch.autograd.grad(loss.sum(), z)[0], (z - quantiser.codebook[tokens]) / 4)
    torch.testing.assert_close(torch.autograd.grad(codes.sum(), z)[0], torch.ones(6, 4))
    tokenizer = Tokenizer.build()
    tokenizer(torch.randn(2, 800)).loss.sum().backward()
    assert all(path.get_parameter(name).grad.any() for path, name in (
        (tokenizer.frequency, "embedding.layers.0.weight"), (tokenizer.time, "layers.0.weight")
    ))  # fmt: skip


@pytest.mark.parametrize("positions", [3, 20])
def test_linear_attention_equals_the_explicit_product_and_the_package(positions):
    q, k, v = torch.randn(3, 2, positions, 16).double()
    heads = [q[..., h].softmax(2) @ k[..., h].softmax(1).mT @ v[..., h] / 8**0.5 for h in (slice(8), slice(8, 16))]
    torch.testing.assert_close(linear_attention(q, k, v, 2), torch.cat(heads, -1))
    own, peer = transformer(64, 2, 8, 0.0), LinearAttentionTransformer(64, 2, 100, heads=8)
    for layer, (attention, feed) in zip(own, peer.layers.layers, strict=True):
        inner, layer.norm1, layer.norm2 = attention.fn, attention.norm, feed.norm
        layer.queries, layer.keys, layer.values, layer.projection = inner.to_q, inner.to_k, inner.to_v, inner.to_out
        layer.widen, layer.narrow = feed.fn.fn.w1, feed.fn.fn.w2
    x = torch.randn(2, positions, 64)
    torch.testing.assert_close(own(x), peer(x))


def test_the_time_path_is_a_strided_convolution_and_pointwise_ones():
    path, signals = Tokenizer.build("paper").time, torch.randn(2, 1000)
    x = signals[:, None]
    for number, (layer, norm) in enumerate(zip(path.layers, path.norms, strict=True)):
        weight, stride = (layer.weight[..., None], 1) if number else (layer.weight[:, None], 100)
        x = functional.gelu(functional.conv1d(x, weight, layer.bias, stride))
        x = functional.group_norm(x, 16, norm.weight, norm.bias)
    torch.testing.assert_close(path(signals.unfold(1, 200, 100)), x.mT, atol=1e-4, rtol=0)


@pytest.mark.parametrize("preset", ["small", "paper"])
def test_the_compiled_frequency_path_equals_the_plain_one(preset):
    tokenizer = Tokenizer.build(preset).eval()
    for parameter in tokenizer.parameters():
        parameter.detach().add_(0.1 * torch.randn_like(parameter))
    frames = 50 * torch.rand(5, 7, tokenizer.design.bins) ** 4
    plain = tokenizer.frequency(frames)
    with torch.no_grad():
        torch.testing.assert_close(tokenizer.frequency(frames), plain, atol=2e-4, rtol=0)


def test_the_kernels_need_no_folder_that_can_be_written_to(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert "_gelu" in runpy.run_path(kernels.__file__, run_name=f"{kernels.__name__}_anew")


def test_paper_has_the_published_numbers_of_weights():
    tokenizer = Tokenizer.build("paper")
    assert (sum(p.numel() for p in tokenizer.parameters()), tokenizer.codebook.numel()) == (1_166_100, 524_288)
    encoder = TokenEncoder.build("paper", tokenizer=tokenizer)
    encoder.adopt(Shape(tuple(f"E{number}" for number in range(16)), 1000, 200))
    six_classes = 6 * 65
    assert sum(p.numel() for p in encoder.parameters() if p.requires_grad) + six_classes == 724_998
    assert torch.equal(encoder.embedding.weight[:-1], tokenizer.codebook)


@pytest.mark.parametrize("preset", ["small", "paper"])
def test_flat_channels_give_finite_gradients_and_the_same_tokens_at_any_offset(preset):
    tokenizer, x = Tokenizer.build(preset), torch.tensor([0.0, 1e-7, 4321.1, 0.0])[:, None].repeat(1, 800)
    x[3, 400] = 1
    result = tokenizer(spectra.normalise(x, tokenizer.design.bins))
    (result.error + result.loss).sum().backward()
    assert all(p.grad.isfinite().all() for p in tokenizer.parameters() if p.requires_grad)
    assert len(tokenizer.tokens(x)[:3].unique(dim=0)) == 1


def test_class_information_is_scikit_learns_averaged_over_channels():
    generator, classes = np.random.default_rng(0), np.arange(30) % 3
    tokens = generator.integers(0, 4, (30, 2, 5)) + classes[:, None, None]
    tokens[:10, 1] = -1
    first = mutual_info_score(tokens[:, 0].ravel(), classes.repeat(5))
    second = mutual_info_score(tokens[10:, 1].ravel(), classes[10:].repeat(5))
    found = statistics.class_information(tokens, classes, 6, np.arange(30)[None])
    assert found == pytest.approx([(0.6 * first + 0.4 * second) / np.log(2)])
    assert statistics.usage(np.array([0, 1, 2, 3, -1]), 8) == pytest.approx((0.5, 4))


def test_retrieval_passes_over_a_trials_own_group():
    tokens = np.array([[[0, 1, 2]], [[0, 1, 2]], [[0, 1, 7]], [[2, 8, 9]]])
    classes, generator = np.array([0, 0, 1, 0]), np.random.default_rng(0)
    precision, chance = statistics.retrieval(tokens, classes, np.array([0, 0, 1, 1]), 10, 5, generator)
    assert (precision.tolist(), chance) == ([0.25, 0.5], 0.5)
