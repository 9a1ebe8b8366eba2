"""The tokenizer's peers: k-means on log spectra, band power, and a literal reading of the paper."""

from itertools import pairwise

import numpy as np
import torch
from linear_attention_transformer import LinearAttentionTransformer
from scipy.signal import stft, welch
from sklearn.cluster import MiniBatchKMeans
from torch import nn


def divided(signals):
    return signals / (np.quantile(np.abs(signals), 0.95, axis=-1, keepdims=True) + 1e-8)


def band_power(signals):
    """Return the log power of (…, samples) at 200 Hz in six bands, after division by the 95th percentile."""
    hertz, power = welch(divided(signals), 200, nperseg=400)
    edges = (0.5, 2, 4, 8, 12, 16, 24)
    bands = [(hertz >= low) & (hertz < high) for low, high in pairwise(edges)]
    return np.log(np.stack([power[..., band].mean(-1) for band in bands], -1))


class KMeansTokens:
    """The nearest of 256 centres to the log spectrum of each second, from 0 to 24 Hz, of signals at 200 Hz."""

    def __init__(self, sets, seed):
        spectra = np.concatenate([self.spectra(signals).reshape(-1, 25) for signals in sets])
        self.means = MiniBatchKMeans(256, random_state=seed, n_init=3).fit(spectra)
        self.codebook = self.means.cluster_centers_

    @staticmethod
    def spectra(signals):
        transform = stft(divided(signals), 200, nperseg=200, boundary=None, padded=False)[2]
        return np.log(np.abs(transform[..., :25, :]).swapaxes(-1, -2) + 1e-6).astype(np.float32)

    def tokenize(self, signals, sfreq):
        spectra = self.spectra(signals)
        return self.means.predict(spectra.reshape(-1, 25)).reshape(spectra.shape[:-1])


class Literal(nn.Module):
    """The encoder of a `paper` tokenizer, with its weights, in convolutions and `linear_attention_transformer`."""

    def __init__(self, tokenizer):
        super().__init__()
        self.bands = self.convolutions(tokenizer.frequency.embedding, 5)
        self.time = self.convolutions(tokenizer.time, 100)
        self.across_bands, self.across_frames = map(self.transformer, (tokenizer.frequency.layers, tokenizer.fusion))
        self.pooling, pooling = nn.Conv1d(64, 16, 5, 5), tokenizer.frequency.pooling
        self.pooling.load_state_dict({"weight": pooling.weight.view(16, 5, 64).mT, "bias": pooling.bias})
        self.codebook = tokenizer.codebook
        self.eval()

    @staticmethod
    def convolutions(embedding, stride):
        layers = []
        for number, (linear, norm) in enumerate(zip(embedding.layers, embedding.norms, strict=True)):
            outputs, inputs = linear.weight.shape
            layer = nn.Conv1d(inputs, outputs, 1) if number else nn.Conv1d(1, outputs, inputs, stride)
            layer.load_state_dict({"weight": linear.weight.view_as(layer.weight), "bias": linear.bias})
            layers += [layer, nn.GELU(), norm]
        return nn.Sequential(*layers)

    @staticmethod
    def transformer(layers):
        peer = LinearAttentionTransformer(64, len(layers), 1024, heads=8)
        for (attention, feed), own in zip(peer.layers.layers, layers, strict=True):
            attention.norm, feed.norm, feed.fn.fn.w1, feed.fn.fn.w2 = own.norm1, own.norm2, own.widen, own.narrow
            inner = attention.fn
            inner.to_q, inner.to_k, inner.to_v, inner.to_out = own.queries, own.keys, own.values, own.projection
        return peer

    @torch.no_grad()
    def tokenize(self, signals, sfreq):
        x = torch.from_numpy(divided(signals - signals.mean(-1, keepdims=True)).astype(np.float32))
        spectra = torch.stft(x, 200, 100, window=torch.hann_window(200), center=False, return_complex=True).abs()
        bands = self.across_bands(self.bands(spectra[:, :100].mT.reshape(-1, 1, 100)).mT)
        value, gate = self.pooling(bands.mT).chunk(2, 1)
        joined = torch.cat([(value * gate.sigmoid()).view(len(x), -1, 32), self.time(x[:, None]).mT], -1)
        z = nn.functional.normalize(self.across_frames(joined), dim=-1)
        distances = z.square().sum(-1, keepdim=True) - 2 * z @ self.codebook.T + self.codebook.square().sum(-1)
        return distances.argmin(-1).numpy()
