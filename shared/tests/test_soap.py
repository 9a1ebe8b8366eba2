import torch

from heptad.shared.soap import Soap


def test_soap_solves_a_badly_conditioned_problem_that_adam_does_not():
    generator = torch.Generator().manual_seed(0)
    left, right = (
        torch.linalg.qr(torch.randn(n, n, generator=generator))[0] * torch.logspace(0, -1.5, n) for n in (6, 9)
    )
    target, errors = torch.randn(6, 9, generator=generator), []
    for make in (lambda w: Soap([w], [], 0.05, 0), lambda w: torch.optim.Adam([w], 0.05)):
        w = torch.zeros(6, 9, requires_grad=True)
        optimizer = make(w)
        for step in range(300):
            optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 300)
            optimizer.zero_grad()
            (left.T @ (w - target) @ right).square().sum().backward()
            optimizer.step()
        errors.append((w - target).norm().item())
    assert errors[0] < 0.5 * errors[1]
