"""Cross-attention low-rank alignment, and the contrastive loss on its scores.

Inside this file the features come first, as (D, …, tokens): a linear map is then one product of matrices, and sums over
a few features run along long rows.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from heptad.shared import InputError


class _Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight, x.reshape(len(x), -1)).view(-1, *x.shape[1:])

    def zeroed(self) -> "_Linear":
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)
        return self


class _Norm(nn.Module):
    """Layer norm over all tokens of a window together, which keeps their sizes in proportion."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(features)), nn.Parameter(torch.zeros(features))

    def forward(self, x: Tensor) -> Tensor:
        x = x - x.mean(0, keepdim=True).mean(-1, keepdim=True)
        shape = (-1, *[1] * (x.ndim - 1))
        gain = (_dot(x, x)[..., None] / (len(x) * x.shape[-1]) + 1e-5).rsqrt()
        return torch.addcmul(self.bias.view(shape), x, gain * self.weight.view(shape))


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(0).sum(-1)


class CrossAttention(nn.Module):
    """MHA(x, y, y), in which token t of x attends to tokens t − lags … t + lags of y, with a bias for each lag."""

    def __init__(self, features: int, heads: int, lags: int, dropout: float) -> None:
        super().__init__()
        self.query, self.key, self.value = (_Linear(features, features) for _ in range(3))
        self.output = _Linear(features, features).zeroed()
        self.offsets = nn.Parameter(torch.zeros(2 * lags + 1, heads))
        self.heads, self.lags, self.dropout = heads, lags, nn.Dropout(dropout)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        tokens = x.shape[-1]
        lags = min(self.lags, tokens - 1)
        split = (self.heads, len(x) // self.heads)
        q = self.query(x).view(*split, *x.shape[1:]) / math.sqrt(split[1])
        k, v = (
            functional.pad(part(y), (lags, lags)).view(*split, *y.shape[1:-1], -1) for part in (self.key, self.value)
        )
        shifts = range(2 * lags + 1)
        logits = torch.stack([(q * k[..., shift : shift + tokens]).sum(1) for shift in shifts])
        places = torch.arange(-lags, lags + 1, device=x.device)[:, None] + torch.arange(tokens, device=x.device)
        outside = ((places < 0) | (places >= tokens))[:, None]
        bias = torch.where(outside, -math.inf, self.offsets[self.lags - lags : self.lags + lags + 1, :, None])
        weights = (logits + bias.view(len(bias), self.heads, *[1] * (x.ndim - 2), tokens)).softmax(0)
        first, *others = self.dropout(weights)[:, :, None].unbind()
        mixed = first * v[..., :tokens]
        for shift, weight in enumerate(others, 1):
            mixed = torch.addcmul(mixed, weight, v[..., shift : shift + tokens])
        attended: Tensor = self.output(mixed.flatten(0, 1))
        return attended


class Feedback(nn.Module):
    """Steps 3 and 4: z = H(U_e h_e ⊙ U_a h_a), ê = LN(h_e + V_e z) and â = LN(h_a + V_a z).

    With `concatenate`, a sum stands for the product, so that z is a perceptron of the two sides end to end.
    """

    def __init__(self, features: int, rank: int, dropout: float, *, concatenate: bool = False) -> None:
        super().__init__()
        self.u_eeg, self.u_audio, self.h = _Linear(features, rank), _Linear(features, rank), _Linear(rank, rank)
        self.v_eeg, self.v_audio = _Linear(rank, features).zeroed(), _Linear(rank, features).zeroed()
        self.norm_eeg, self.norm_audio = _Norm(features), _Norm(features)
        self.dropout, self.concatenate = nn.Dropout(dropout), concatenate

    def joint(self, h_e: Tensor, h_a: Tensor) -> Tensor:
        """Return what H is applied to."""
        u_e, u_a = self.u_eeg(h_e), self.u_audio(h_a)
        joint: Tensor = functional.gelu(u_e + u_a) if self.concatenate else u_e * u_a
        return joint

    def forward(self, h_e: Tensor, h_a: Tensor) -> tuple[Tensor, Tensor]:
        z = self.dropout(functional.gelu(self.h(self.joint(h_e, h_a))))
        return self.norm_eeg(h_e + self.v_eeg(z)), self.norm_audio(h_a + self.v_audio(z))


class CALRA(nn.Module):
    """Scores EEG against audio: s = cos(ê(e, a), â(e, a)) / τ, with each pair fused on its own.

    Both sides are (…, tokens, features), and their leading axes broadcast: `calra(e[:, None], a[None])` is the matrix
    of all pairs, for which each side is projected once. One token a side is the published form. With more, attention
    reaches `lags` tokens either way, and the norms and the cosine take a window's tokens together. `kinds` is the
    number of kinds of sound. `type_map`, `attention` and `low_rank` switch the three parts. Until it is trained, the
    module gives the correlation of the two sides over τ.
    """

    def __init__(
        self,
        features: int = 256,
        *,
        rank: int = 128,
        heads: int = 4,
        kinds: int = 1,
        lags: int = 1,
        dropout: float = 0.1,
        temperature: float = 0.07,
        type_map: bool = True,
        attention: bool = True,
        low_rank: bool = True,
    ) -> None:
        super().__init__()
        if min(features, rank, heads, kinds, lags + 1) < 1 or features % heads or not temperature > 0:
            raise InputError("CALRA needs sizes and a temperature above 0, and features that the heads divide")
        # Each kind's map is the identity plus this, for the EEG and for the audio.
        self.maps = nn.Parameter(torch.zeros(kinds, 2, features, features)) if type_map else None
        self.cross = nn.ModuleList(CrossAttention(features, heads, lags, dropout) for _ in range(2 * attention))
        self.norms = nn.ModuleList(_Norm(features) for _ in range(2))
        self.feedback = Feedback(features, rank, dropout) if low_rank else None
        self.log_temperature = nn.Parameter(torch.tensor(math.log(temperature)))

    def typed(self, x: Tensor, kind: Tensor | int, side: int) -> Tensor:
        """Step 1, for the EEG (side 0) or the audio (side 1). `kind` broadcasts against the leading axes."""
        return x if self.maps is None else x + x @ self.maps[kind, side]

    def _fuse(self, eeg: Tensor, audio: Tensor, kind: Tensor | int) -> tuple[Tensor, Tensor]:
        if eeg.ndim != audio.ndim or eeg.shape[-2:] != audio.shape[-2:]:
            raise InputError(f"CALRA needs two sides of (…, tokens, features), not {eeg.shape} and {audio.shape}")
        e, a = (self.typed(x, kind, side).movedim(-1, 0).contiguous() for side, x in enumerate((eeg, audio)))
        if self.cross:
            e, a = e + self.cross[0](e, a), a + self.cross[1](a, e)
        e, a = self.norms[0](e), self.norms[1](a)
        fused: tuple[Tensor, Tensor] = (e, a) if self.feedback is None else self.feedback(e, a)
        return fused

    def fuse(self, eeg: Tensor, audio: Tensor, kind: Tensor | int = 0) -> tuple[Tensor, Tensor]:
        """Return ê and â. Each holds something of both sides, so compare it with nothing but its own partner."""
        e, a = self._fuse(eeg, audio, kind)
        return e.movedim(0, -1), a.movedim(0, -1)

    def forward(self, eeg: Tensor, audio: Tensor, kind: Tensor | int = 0) -> Tensor:
        """Return the score of each pair."""
        e, a = self._fuse(eeg, audio, kind)
        cosine = _dot(e, a) * (_dot(e, e) * _dot(a, a) + 1e-12).rsqrt()
        return cosine / self.log_temperature.exp().clamp(min=0.01)


def info_nce(scores: Tensor, repeats: Tensor | None = None) -> Tensor:
    """Return the loss from EEG (rows) to audio (columns) of (…, B, B) scores, whose diagonal holds the true pairs.

    `repeats` marks the pairs of windows with the same sound, which are no negatives.
    """
    if repeats is not None:
        others = ~torch.eye(scores.shape[-1], dtype=torch.bool, device=scores.device)
        scores = scores.masked_fill(repeats & others, -math.inf)
    return -scores.log_softmax(-1).diagonal(dim1=-2, dim2=-1).mean()
