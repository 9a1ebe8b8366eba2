"""The attention, the tokens, LoRA and the contrastive loss, against the equation and against braindecode."""

import math
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import pywt
import torch
from braindecode.models import MVPFormer

from heptad.neuro_eeg.mvpformer import Cache, ParallelAttention, import_model, load_model
from heptad.neuro_eeg.mvpformer.design import PRESETS, Design
from heptad.neuro_eeg.mvpformer.network import attention
from heptad.neuro_eeg.mvpformer.network.contrast import contrast, within
from heptad.neuro_eeg.mvpformer.network.decoder import Network
from heptad.neuro_eeg.mvpformer.network.lora import adapt, merged
from heptad.neuro_eeg.mvpformer.network.tokens import wavelet_matrix
from heptad.neuro_eeg.mvpformer.scoring import segments
from heptad.shared import InputError


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def layer(size=1.0, **options):
    made = ParallelAttention(16, 4, 2, **{"window": 2} | options).double()
    for weights in (made.biases, *made.tables.parameters()):
        weights.data.normal_(0, size)
    return made


def grid(count=7, channels=3, batch=2):
    return torch.randn(batch, count, channels, 16, dtype=torch.float64)


def by_the_equation(m, x):
    """Build every logit, as the equation says. Returns the outputs and the largest logit."""
    _, count, channels, _ = x.shape

    def heads(y):
        y = y.unflatten(-1, (-1, 4))
        return y.repeat_interleave(4 // y.shape[-2], -2)

    q, k, v = (heads(f(x)).flatten(1, 2) for f in (m.query, m.key, m.value))
    t, c = torch.arange(count).repeat_interleave(channels), torch.arange(channels).repeat(count)
    lag, apart = t[:, None] - t, (c[:, None] - c).abs()
    near, hidden = lag <= m.window, lag < 0
    if m.published:
        near, rows = near | (t == count - 1)[:, None], ((count - 1 - lag).clamp(max=count - 1), channels - 1 - apart)
    else:
        hidden |= lag >= len(m.tables.time)
        rows = lag.clamp(0, len(m.tables.time) - 1), apart.clamp(max=len(m.tables.channel) - 1)
    u, b, w = heads(m.biases.flatten(1))
    logits = torch.einsum("bihd,bjhd->bhij", q + u, k) * near
    logits = logits + torch.einsum("bihd,ijhd->bhij", q + b, heads(m.time(m.tables.time[rows[0]])))
    logits = (logits + torch.einsum("bihd,ijhd->bhij", q + w, heads(m.channel(m.tables.channel[rows[1]])))) / 2
    out = torch.einsum("bhij,bjhd->bihd", logits.masked_fill(hidden, -math.inf).softmax(-1), v)
    return m.out(out.flatten(2)).view(x.shape), logits.abs().max()


@pytest.mark.parametrize("blocks", [1, 300, 1 << 18])
@pytest.mark.parametrize("options", [{"indexing": "published"}, {}, {"segments": 5, "channels": 2}, {"window": 0}])
def test_the_factorised_form_is_the_equation_also_with_huge_logits(options, blocks, monkeypatch):
    monkeypatch.setattr(attention, "CPU_BLOCK", blocks)
    monkeypatch.setattr(attention, "MOST_KEPT", 0 if blocks == 300 else 1 << 25)
    m, x = layer(8.0, **options), grid().requires_grad_()
    (expected, largest), found, weights = by_the_equation(m, x), m(x), grid()
    assert largest > 100
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-10)
    gradients = [torch.autograd.grad((y * weights).sum(), [x, *m.parameters()]) for y in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-9)
    with torch.no_grad():
        torch.testing.assert_close(m.float()(x.float()).double(), expected, rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    ("count", "channels", "options"),
    [(14, 3, {}), (13, 1, {"n_head_kv": 4}), (3, 5, {"pooling": "concat"}), (6, 2, {"global_att": False})],
)
def test_outputs_and_gradients_equal_braindecodes(count, channels, options):
    sizes = {"segment_len": 50, "d_model": 16, "n_layers": 2, "n_heads": 4, "n_head_kv": 2, "d_inner": 24}
    theirs = MVPFormer(n_outputs=3, n_chans=channels, n_times=50 * count, sfreq=100, **sizes | options).eval()
    for weights in theirs.parameters():
        weights.data.normal_(0, 0.3)
    ours, x = import_model(theirs).network, torch.randn(2, channels, 50 * count)
    found, expected = ours(segments(x.numpy(), 50))[:, -1], theirs(x)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)
    for logits in (found, expected):
        logits.square().sum().backward()
    # Importing the gradients as if they were weights puts them in Heptad's layout.
    for weights in theirs.parameters():
        weights.data = torch.zeros_like(weights) if weights.grad is None else weights.grad
    gradients = dict(import_model(theirs).network.named_parameters())
    for name, weights in ours.named_parameters():
        torch.testing.assert_close(weights.grad, gradients[name].data, rtol=1e-4, atol=1e-5)


def test_saved_weights_of_braindecodes_import_from_a_folder_or_a_bare_file(tmp_path):
    sizes = {"segment_len": 100, "d_model": 16, "n_layers": 1, "n_heads": 4, "n_head_kv": 2, "d_inner": 8}
    theirs, x = MVPFormer(n_outputs=2, n_chans=3, n_times=400, sfreq=200, **sizes).eval(), torch.randn(1, 3, 400)
    theirs.save_pretrained(tmp_path / "theirs")
    torch.save(theirs.state_dict(), tmp_path / "bare.pt")
    with pytest.raises(InputError, match="pass --heads"):
        import_model(tmp_path / "bare.pt")
    with pytest.raises(InputError, match="pass --rate"):
        import_model(tmp_path / "bare.pt", heads=4)
    for model in (import_model(tmp_path / "theirs"), import_model(tmp_path / "bare.pt", heads=4, rate=200)):
        model.save(tmp_path / "ours")
        opened = load_model(tmp_path / "ours", "cpu")
        assert (opened._design.rate, opened.seizure) == (200, "1")
        torch.testing.assert_close(opened.network(segments(x.numpy(), 100))[:, -1], theirs(x), rtol=0, atol=1e-5)
    torch.save({"weight": x}, tmp_path / "other.pt")
    with pytest.raises(InputError, match="is not braindecode's MVPFormer"):
        import_model(tmp_path / "other.pt")


@pytest.mark.parametrize("indexing", ["distance", "published"])
def test_a_segment_reaches_its_own_channels_and_the_future_alone(indexing):
    m, x = layer(indexing=indexing), grid()
    changed = x.clone()
    changed[:, 4, 0] += 1
    moved = (m(changed) - m(x)).abs().amax((0, 3))
    assert not moved[:4].any()
    assert (moved[4:] > 1e-6).all()


def test_content_alone_is_block_causal_attention():
    m, x = layer(window=7, terms=["content"]), grid()
    q, k, v = (f(x).flatten(1, 2).unflatten(2, (-1, 4)).transpose(1, 2) for f in (m.query, m.key, m.value))
    t, u = torch.arange(7).repeat_interleave(3), m.biases[0].repeat_interleave(2, 0)[:, None]
    out = torch.nn.functional.scaled_dot_product_attention(q + u, k, v, t[:, None] >= t, enable_gqa=True)
    torch.testing.assert_close(m(x), m.out(out.transpose(1, 2).flatten(2)).view(x.shape))


@pytest.mark.parametrize("indexing", ["distance", "published"])
def test_a_distant_value_counts_and_its_key_does_not_but_in_the_published_last_segment(indexing):
    m, x, reach = layer(indexing=indexing), grid(), {}
    for name in ("key", "value"):
        first = torch.zeros(7, 3, 8, dtype=torch.float64)
        first[0] = torch.randn(3, 8)
        with getattr(m, name).register_forward_hook(lambda module, given, out, first=first: out + first):
            changed = m(x)
        reach[name] = ((changed - m(x)).abs().amax((0, 2, 3)) > 1e-9).tolist()
    assert reach == {"value": [True] * 7, "key": [True] * 3 + [False] * 3 + [indexing == "published"]}


def test_channels_may_be_reversed_but_not_shuffled_unless_their_term_is_off():
    m, x, order = layer(), grid(channels=5), [2, 0, 4, 1, 3]
    torch.testing.assert_close(m(x.flip(2)), m(x).flip(2))
    assert not torch.allclose(m(x[:, :, order]), m(x)[:, :, order], atol=1e-3)
    m.channel.weight.data.zero_()
    torch.testing.assert_close(m(x[:, :, order]), m(x)[:, :, order])


def test_a_stream_with_a_bounded_cache_equals_one_long_input():
    m, x, cache = layer(segments=6), grid(count=23), Cache()
    torch.testing.assert_close(torch.cat([m(part, cache=cache) for part in x.split([1, 3, 9, 1, 9], 1)], 1), m(x))
    assert cache.keys.shape[2] == 5
    with pytest.raises(InputError, match="no cache is exact"):
        layer(indexing="published")(x, cache=Cache())
    with pytest.raises(InputError, match="may have 6 segments"):
        layer(indexing="published", segments=6)(x)


def test_the_two_indexings_coincide_with_reversed_tables():
    published, x = layer(indexing="published", window=7, segments=7, channels=3), grid()
    by_distance = deepcopy(published)
    by_distance.published = False
    for table in by_distance.tables.parameters():
        table.data = table.data.flip(0)
    torch.testing.assert_close(by_distance(x), published(x))


def test_dropout_removes_whole_segments_and_channels_and_keeps_the_mean():
    mask = attention.structured_mask(torch.zeros(4000, 1, 6, 5, 1), 0.36)[:, 0, :, :, 0]
    kept = mask > 0
    assert torch.equal(kept, kept.any(2, keepdim=True) & kept.any(1, keepdim=True))
    assert kept.any(2).float().mean() == pytest.approx(0.8, abs=0.01)
    m, x = layer(dropout=0.36), grid(count=5, batch=1)
    draws, plain = m(x.expand(4000, -1, -1, -1)), m.eval()(x)
    assert draws.std(0).mean() > 0.03
    torch.testing.assert_close(draws.mean(0, keepdim=True), plain, rtol=0, atol=0.02)


@pytest.mark.parametrize(("samples", "coefficients"), [(400, 433), (100, 119), (50, 62), (10, 10)])
def test_the_wavelet_matrix_is_the_transform(samples, coefficients):
    x = np.random.default_rng(0).standard_normal(samples)
    found = x @ wavelet_matrix(samples).numpy()
    assert len(found) == coefficients
    np.testing.assert_allclose(found, np.concatenate(pywt.wavedec(x, "db4", "periodic")), atol=1e-12)


def test_the_published_tokens_erase_amplitude_and_ours_keep_it_relative_to_the_usual():
    x, levels = 50 * torch.randn(1, 2, 3, 100), torch.full((1, 3, 2), 4.0)
    published, ours = Network(Design(amplitude="none"), 2).tokens, Network(Design(), 2).tokens
    torch.testing.assert_close(published(100 * x), published(x))
    assert not torch.allclose(ours(3 * x, levels), ours(x, levels), atol=0.1)
    torch.testing.assert_close(ours(1e-6 * x, levels + math.log(1e-6)), ours(x, levels))


def test_the_paper_preset_has_the_published_size():
    with torch.device("meta"):
        network = Network(PRESETS["paper"], 0)
    assert network.tokens.shape.in_features == 2610
    assert round(sum(p.numel() for p in network.parameters()) / 1e6 - 0.768**2, 1) == 73.6


def test_lora_starts_as_the_identity_trains_alone_and_merges():
    network, x = Network(replace(Design(), amplitude="none"), 2).eval(), torch.randn(2, 3, 2, 100)
    before, expected = deepcopy(network.state_dict()), network(x)
    adapt(network)
    assert torch.equal(network(x), expected)
    optimizer = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        network(x).square().sum().backward()
        optimizer.step()
    plain = merged(network)
    torch.testing.assert_close(plain(x), network(x))
    changed = {name.split(".")[-2] for name, w in plain.state_dict().items() if not torch.equal(w, before[name])}
    assert changed == {"query", "value", "head"}
    assert torch.equal(
        network.decoder.blocks[0].attention.query.base.weight, before["decoder.blocks.0.attention.query.weight"]
    )


def test_the_contrast_wants_the_next_token_and_masks_its_copies():
    tokens = torch.randn(4, 6, 3, 32, requires_grad=True)
    right, wrong = (contrast(guess, tokens) for guess in (tokens.roll(-1, 1).detach(), tokens))
    assert right.shape == (4, 5, 3, 31)
    assert (right[..., 0] > right[..., 1:].amax(-1)).all()
    torch.testing.assert_close(right[..., 0], torch.full((4, 5, 3), 10.0))
    assert (wrong.argmax(-1) == 0).float().mean() < 0.15
    assert contrast(tokens, torch.ones_like(tokens))[..., 1:].isinf().all()
    assert torch.autograd.grad(contrast(torch.randn_like(tokens), tokens)[..., 0].sum(), tokens)[0].any()
    hits, chance = within(tokens.roll(-1, 1), tokens)
    assert hits.all()
    assert chance[0, :, 0].tolist() == pytest.approx([1 / 5, 1 / 4, 1 / 3, 1 / 2])
