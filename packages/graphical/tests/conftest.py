"""Small random models, and their energies by enumeration from dense tables that the package never sees."""

from dataclasses import dataclass

import numpy as np
import pytest

from harness.commands import runner
from heptad.graphical import Model, Modular, Potts, TruncatedLinear


def rule_table(rule, rows, columns):
    a, b = np.mgrid[:rows, :columns]
    if isinstance(rule, Potts):
        return np.where(a != b, rule.weight, 0.0)
    if isinstance(rule, TruncatedLinear):
        return rule.weight * np.minimum(abs(a - b), rule.limit)
    return np.where(a == b if rule.modulus is None else (a - b) % rule.modulus == 0, rule.weight, 0.0)


@dataclass
class Case:
    domains: list
    factors: list

    @property
    def model(self):
        return Model.from_factors(self.domains, self.factors)

    @property
    def energies(self):
        """The energy of every labelling, with an axis per variable."""
        labels = np.indices(self.domains)
        total = np.zeros(self.domains)
        for scope, term in self.factors:
            if isinstance(term, Potts | TruncatedLinear | Modular):
                term = rule_table(term, *(self.domains[v] for v in scope))
            total += np.asarray(term)[tuple(labels[v] for v in scope)]
        return total


def random_rule(rng, hard=False):
    weight = np.inf if hard and rng.random() < 0.3 else rng.normal()
    return [
        Potts(weight),
        Modular(weight),
        Modular(weight, int(rng.integers(1, 4))),
        TruncatedLinear(rng.random(), [0.5, 1, 1.5, 2, 3, 6, np.inf][rng.integers(7)]),
    ][rng.integers(4)]


def random_case(seed, *, n=7, factors=12, arity=3, labels=4, hard=False, tree=False, whole=False):
    """Unequal domains, asymmetric tables, scopes in any order, repeated scopes, rules, and with `whole`, ties."""
    rng = np.random.default_rng(seed)
    domains = rng.integers(1 if hard else 2, labels + 1, n).tolist()
    scopes = [rng.choice(n, rng.integers(0 if hard else 2, arity + 1), replace=False) for _ in range(factors)]
    if tree:
        scopes, order, used = [], rng.permutation(n), 1
        while used < n:
            new = order[used : used + rng.integers(1, arity)]
            scopes.append(rng.permutation([order[rng.integers(used)], *new]))
            used += len(new)
    terms = []
    for scope in [[v] for v in range(n)] + [scope.tolist() for scope in scopes]:
        shape = [domains[v] for v in scope]
        table = rng.integers(0, 3, shape).astype(float) if whole else rng.normal(size=shape)
        if hard and len(scope) > 1:
            table[rng.random(shape) < 0.15] = np.inf
        terms.append((scope, random_rule(rng, hard) if len(scope) == 2 and not whole and rng.random() < 0.5 else table))
    return Case(domains, terms)


@pytest.fixture(scope="session")
def cases():
    return random_case


@pytest.fixture(scope="session")
def dense():
    return rule_table


@pytest.fixture
def mrf(capsys):
    return runner(capsys, "mrf")
