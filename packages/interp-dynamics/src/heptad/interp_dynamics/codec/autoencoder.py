"""The sparse autoencoder whose dictionary holds the modes."""

import torch
from torch import Tensor, nn


class Autoencoder(nn.Module):
    """Codes z = σ(encoder(v)), set to zero below τ, and the reconstruction zD, with v = (values − offset) / scale."""

    offset: Tensor
    scale: Tensor

    def __init__(self, width: int, count: int, threshold: float, nonnegative: bool) -> None:
        super().__init__()
        self.threshold, self.nonnegative = threshold, nonnegative
        rounds = [(nn.Linear(width, width), nn.Dropout(0.05), nn.ReLU(), nn.LayerNorm(width)) for _ in range(2)]
        self.encoder = nn.Sequential(*rounds[0], *rounds[1])
        self.gates = nn.Linear(width, count, bias=False)
        self.atoms = nn.Parameter(nn.init.xavier_uniform_(torch.empty(count, width)))
        self.register_buffer("offset", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))

    @property
    def dictionary(self) -> Tensor:
        """D, of shape (modes, channels)."""
        return self.atoms.where(self.atoms >= 0, 0) if self.nonnegative else self.atoms

    def scaled(self, values: Tensor) -> Tensor:
        """Return v."""
        return (values - self.offset) / self.scale

    def forward(self, values: Tensor) -> Tensor:
        """Return z. No gradient passes through the mask."""
        codes = torch.sigmoid(self.gates(self.encoder(self.scaled(values))))
        return codes * (codes >= self.threshold)

    def error(self, values: Tensor, codes: Tensor) -> Tensor:
        """Return the mean of (zD − v)²."""
        return nn.functional.mse_loss(codes @ self.dictionary, self.scaled(values))

    def keep(self, modes: Tensor) -> None:
        """Drop all other modes."""
        self.gates.weight = nn.Parameter(self.gates.weight.detach()[modes])
        self.atoms = nn.Parameter(self.atoms.detach()[modes])
        self.gates.out_features = len(self.atoms)
