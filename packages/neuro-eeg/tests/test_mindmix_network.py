"""CALRA, the encoder and the backward model, against their definitions."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from heptad.neuro_eeg.mindmix import CALRA
from heptad.neuro_eeg.mindmix.backward import fit_backward
from heptad.neuro_eeg.mindmix.design import design_of
from heptad.neuro_eeg.mindmix.network.calra import CrossAttention, Feedback, info_nce
from heptad.neuro_eeg.mindmix.network.encoder import Encoder, MaskedModel, spectrum
from heptad.neuro_eeg.mindmix.network.whole import Names, Network
from heptad.neuro_eeg.mindmix.stretches import Sound, Stretch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def scrambled(module):
    """Leave no weight at the zero from which it starts."""
    for parameter in module.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return module.double().eval()


def sides(tokens, count=5):
    return torch.randn(2, count, tokens, 8, dtype=torch.float64)


def test_one_token_a_side_gives_the_published_equations():
    module, (eeg, audio) = scrambled(CALRA(8, rank=4, heads=2, kinds=2)), sides(1)

    def linear(layer, x):
        return functional.linear(x, layer.weight, layer.bias)

    def norm(layer, x):
        return functional.layer_norm(x, (8,), layer.weight, layer.bias)

    e, a = (x[:, 0] @ (torch.eye(8) + module.maps[1, side]) for side, x in enumerate((eeg, audio)))
    h_e = norm(module.norms[0], e + linear(module.cross[0].output, linear(module.cross[0].value, a)))
    h_a = norm(module.norms[1], a + linear(module.cross[1].output, linear(module.cross[1].value, e)))
    last = module.feedback
    z = functional.gelu(linear(last.h, linear(last.u_eeg, h_e) * linear(last.u_audio, h_a)))
    fused = norm(last.norm_eeg, h_e + linear(last.v_eeg, z)), norm(last.norm_audio, h_a + linear(last.v_audio, z))
    torch.testing.assert_close(module(eeg, audio, 1), torch.cosine_similarity(*fused) / module.log_temperature.exp())


def test_attention_over_lags_is_torchs_with_a_band_for_a_mask():
    own, (x, y) = scrambled(CrossAttention(8, 2, 2, 0.0)), sides(7)
    parts, lag = (own.query, own.key, own.value), torch.arange(7) - torch.arange(7)[:, None]
    theirs = torch.nn.MultiheadAttention(8, 2, batch_first=True).double()
    weights = {f"in_proj_{name}": torch.cat([getattr(part, name) for part in parts]) for name in ("weight", "bias")}
    theirs.load_state_dict(weights | own.output.state_dict(prefix="out_proj."))
    mask = own.offsets[lag.clamp(-2, 2) + 2].permute(2, 0, 1).masked_fill(lag.abs() > 2, -math.inf)
    expected = theirs(x, y, y, attn_mask=mask.repeat(5, 1, 1))[0]
    torch.testing.assert_close(own(x.movedim(-1, 0), y.movedim(-1, 0)).movedim(0, -1), expected)


@pytest.mark.parametrize("tokens", [1, 6])
def test_the_matrix_is_a_loop_over_pairs_whatever_else_is_in_the_batch(tokens):
    module, (e, a) = scrambled(CALRA(8, rank=4, heads=2)), sides(tokens, 3)
    matrix = module(e[:, None], a[None])
    torch.testing.assert_close(matrix, torch.stack([torch.stack([module(x, y) for y in a]) for x in e]))
    torch.testing.assert_close(module(e[:, None], a[None, [1, 0, 2]]), matrix[:, [1, 0, 2]], rtol=0, atol=1e-12)


@pytest.mark.parametrize(("tokens", "matters"), [(1, False), (6, True)])
def test_queries_and_keys_matter_only_with_several_tokens(tokens, matters):
    module, (e, a) = scrambled(CALRA(8, rank=4, heads=2)), sides(tokens)
    before = module(e, a)
    for attention in module.cross:
        scrambled(attention.query), scrambled(attention.key)
    assert torch.allclose(module(e, a), before) != matters


def test_the_product_is_bilinear_and_the_feedback_has_low_rank():
    step = scrambled(Feedback(8, 3, 0.0))
    for name, parameter in step.named_parameters():
        parameter.data *= not name.endswith("bias")
    x, y, other = torch.randn(3, 8, 50, 1, dtype=torch.float64)
    torch.testing.assert_close(step.joint(2 * x - other, y), 2 * step.joint(x, y) - step.joint(other, y))
    torch.testing.assert_close(step.joint(x, 2 * y - other), 2 * step.joint(x, y) - step.joint(x, other))
    step.norm_eeg = step.norm_audio = torch.nn.Identity()
    assert [torch.linalg.matrix_rank((out - own)[..., 0]) for out, own in zip(step(x, y), (x, y), strict=True)] == [
        3,
        3,
    ]


def test_an_untrained_module_is_a_correlation():
    e, a = sides(6)
    expected = [np.corrcoef(x.ravel(), y.ravel())[0, 1] / 0.07 for x, y in zip(e.numpy(), a.numpy(), strict=True)]
    np.testing.assert_allclose(CALRA(8).double().eval()(e, a).detach(), expected, atol=1e-5)


def test_the_loss_runs_along_rows_and_masks_repeated_audio():
    scores, order = torch.randn(6, 6), torch.arange(6)
    assert info_nce(torch.ones(6, 6)) == pytest.approx(math.log(6))
    assert info_nce(scores) == pytest.approx(functional.cross_entropy(scores, order))
    assert info_nce(scores) != pytest.approx(functional.cross_entropy(scores.T, order))
    assert info_nce(torch.ones(6, 6), order // 3 == order[:, None] // 3) == pytest.approx(math.log(4))


def test_speech_trains_the_temperature_and_its_own_map_and_not_musics():
    module, (e, a) = scrambled(CALRA(8, rank=4, kinds=2)), sides(3)
    info_nce(module(e[:, None], a[None], torch.zeros(1, 5, dtype=torch.long))).backward()
    assert module.log_temperature.grad != 0
    assert module.maps.grad[0].abs().min() > 0
    assert not module.maps.grad[1].any()


def test_a_masked_patch_has_no_part_in_any_prediction():
    design = design_of("small")
    model, signals = MaskedModel(design, Encoder(design, 3)).eval(), torch.randn(1, 3, 5, 8)
    masked = torch.arange(15).view(1, 3, 5) % 2 == 0

    def predicted(patches):
        return model.predict(model.encoder.quantise(patches).tokens, model.encoder.electrodes, masked)

    assert torch.equal(predicted(torch.where(masked[..., None], -5 * signals, signals)), predicted(signals))
    assert not torch.allclose(predicted(torch.where(masked[..., None], signals, -signals)), predicted(signals))


def test_the_spectrums_terms_vanish_at_the_truth_and_the_phase_is_circular():
    design = design_of("small")
    model, patch = MaskedModel(design, Encoder(design, 2)), torch.randn(8)
    coefficients = torch.from_numpy(np.fft.rfft(patch.numpy()) / 8**0.5)
    torch.testing.assert_close(torch.polar(*spectrum(patch)), coefficients.to(torch.complex64))
    model.to_spectrum.weight.data.zero_()
    for turn, error in ((0, 0), (2 * math.pi, 0), (math.pi, 2)):
        angle = coefficients.angle() + turn
        model.to_spectrum.bias.data = torch.cat([coefficients.abs(), angle.cos(), angle.sin()]).float()
        terms, _, _ = model(patch.repeat(1, 2, 5), torch.arange(2), torch.ones(1, 2, 5, dtype=torch.bool))
        assert (terms["amplitude"].item(), terms["phase"].item()) == pytest.approx((0, error), abs=1e-4)


def test_the_paper_preset_has_the_published_shapes():
    with torch.device("meta"):
        network = Network(design_of("paper"), Names(tuple(map(str, range(64))), audio_features=768))
    layers, fusion = network.encoder.transformer[:-1], network.fusion
    assert (len(layers), layers[0].self_attn.num_heads, layers[0].linear1.weight.shape) == (12, 10, (800, 200))
    assert (len(network.encoder.codebook), network.audio.project[0].weight.shape) == (8192, (256, 768))
    assert (fusion.feedback.u_eeg.weight.shape, fusion.cross[0].heads) == ((128, 256), 4)


@pytest.mark.parametrize("leaking", [False, True])
def test_unrelated_vectors_score_chance_unless_the_true_pair_is_fused_alone(leaking):
    """The released rule is here to show that this test can fail."""
    module = CALRA(16, rank=16, heads=1, dropout=0.0)
    optimizer = torch.optim.Adam(module.parameters(), 1e-2, fused=True)

    def scores(count):
        e, a = torch.randn(2, count, 1, 16)
        if not leaking:
            return module(e[:, None], a[None])
        e, a = module.fuse(e, a)
        return torch.cosine_similarity(e, a[None, :, 0], dim=-1) / 0.07

    for _ in range(60):
        optimizer.zero_grad()
        info_nce(scores(16)).backward()
        optimizer.step()
    with torch.no_grad():
        matrices = [scores(50) for _ in range(50)]
    accuracy = np.mean([(matrix.diagonal() > matrix.roll(1, 1).diagonal()).numpy() for matrix in matrices])
    assert accuracy > 0.9 if leaking else abs(accuracy - 0.5) < 0.03


def test_the_backward_model_is_mtrfs():
    from mtrf.model import TRF

    generator = np.random.default_rng(0)
    eeg, envelopes = generator.standard_normal((3, 4, 200), np.float32), generator.standard_normal((3, 200), np.float32)
    # The second trial mirrors the first, so that mTRF's intercept is zero.
    eeg[1], envelopes[1] = -eeg[0], -envelopes[0]
    sounds = [Sound("", np.tile(row, (4, 1)), row[None], np.zeros(400, bool)) for row in envelopes]
    parts = [Stretch(eeg=x, channels=tuple("abcd"), sounds=(sound,)) for x, sound in zip(eeg, sounds, strict=True)]
    own = fit_backward(parts[:2], [], "abcd", 32, reach=0.25, penalties=[0.1])
    # mTRF averages XᵀX over the trials, and multiplies its penalty by the rate.
    diagonal = np.mean([np.square(eeg[:2, :, lag:]).sum(-1).mean() for lag in range(9)])
    theirs = TRF(direction=-1)
    theirs.train([row[:, None] for row in envelopes[:2]], [x.T for x in eeg[:2]], 32, 0, 0.25, 0.1 * diagonal / 32)
    np.testing.assert_allclose(own.reconstruct(parts[2]), theirs.predict(response=[eeg[2].T])[0][:, 0], atol=1e-4)
