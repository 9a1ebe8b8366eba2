import torch
from torch.nn.utils import parameters_to_vector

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


def test_the_order_in_which_a_gradient_is_summed_does_not_part_two_runs():
    def moved(shares):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(16, 48), torch.nn.SiLU(), torch.nn.Linear(48, 4))
        weights = list(model.parameters())
        start, optimizer = parameters_to_vector(weights).detach(), Soap(weights[::2], weights[1::2], 0.01, 0)
        for _ in range(60):
            optimizer.zero_grad()
            for x in torch.randn(8, 16).chunk(shares):
                (model(x) - x[:, :4].sin()).square().sum().backward()
            optimizer.step()
        return parameters_to_vector(weights).detach() - start

    one, two = moved(1), moved(2)
    assert 0 < (one - two).norm() < 1e-3 * one.norm()
