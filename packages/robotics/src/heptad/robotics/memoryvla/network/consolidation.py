"""What a full bank forgets. It depends only on what is written, so a whole episode can be planned before retrieval."""

import torch
from torch import Tensor
from torch.nn import functional

# A frame whose share of its entry has been halved below this is dropped, since subnormal numbers are slow.
FADED = 2.0**-60


def closest_pair(entries: Tensor) -> Tensor:
    """Return j (B, 1) for which entries j and j + 1 of (B, K, N, d) have the highest mean cosine over their tokens."""
    units = functional.normalize(entries.detach(), dim=-1)
    # ‖a − b‖² = 2 − 2 cos, and it still tells pairs apart where the cosine rounds to 1.
    return units.diff(dim=1).square_().sum((2, 3)).argmin(1, keepdim=True)


def merged(entries: Tensor, times: Tensor, pair: Tensor) -> tuple[Tensor, Tensor]:
    """Replace each episode's pair by its plain mean, with the earlier time."""
    rows, slots = (torch.arange(size, device=pair.device) for size in (len(pair), times.shape[1] - 1))
    earlier, later = slots + (slots > pair), slots + (slots >= pair)
    return entries[rows[:, None], earlier].lerp(entries[rows[:, None], later], 0.5), times.gather(1, earlier)


@torch.no_grad()
def plan(tokens: Tensor, times: Tensor, at: Tensor, capacity: int, merge: bool) -> tuple[Tensor, Tensor]:
    """Describe the bank as it stands before each of the frames `at` (B, Q), which may also be T, for the end.

    Return the weights (B, Q, L, T) that make its entries from `tokens` (B, T, N, d), and their times (B, Q, L).
    """
    (B, T), L = times.shape, min(capacity, times.shape[1])
    frames, slots = torch.arange(T, device=at.device), torch.arange(L, device=at.device)
    first = torch.zeros_like(at) if merge else (at - L).clamp(min=0)
    # Each frame lies in one entry, its owner, with a share that is halved whenever that entry merges.
    owners, shares = frames - first[..., None], tokens.new_ones(*at.shape, T)
    stamps = times.gather(1, (first[..., None] + slots).flatten(1)).view(B, -1, L)
    entries, kept, owner, share = tokens[:, :L], times[:, :L], frames.repeat(B, 1), tokens.new_ones(B, T)
    asked = set(at.flatten().tolist())
    for t in range(L, max(asked) if merge else 0):
        entries, kept = torch.cat([entries, tokens[:, t, None]], 1), torch.cat([kept, times[:, t, None]], 1)
        pair = closest_pair(entries)
        entries, kept = merged(entries, kept, pair)
        owner[:, t] = L
        past = owner[:, : t + 1]
        past -= (past > pair).long()
        share[:, : t + 1] *= 1 - 0.5 * (past == pair)
        if t + 1 in asked:
            rows, columns = (at == t + 1).nonzero(as_tuple=True)
            owners[rows, columns], shares[rows, columns], stamps[rows, columns] = owner[rows], share[rows], kept[rows]
    shares *= (frames < at[..., None]) & (shares > FADED)
    return (owners[:, :, None] == slots[:, None]) * shares[:, :, None], stamps
