import numpy as np
import pytest
import sympy
from scipy.io import loadmat

from heptad.sciml.kano import fit, fit_trajectories, growth, load_model, save_model, synthetic
from heptad.shared import InputError

G3 = {"f**3": 1, "x*f_x": 1, "f_xx": 1}


def distance(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize(
    ("name", "preset", "truth"),
    [("G1", "small", {"x**2*f": 1, "f_xx": -1}), ("G2", "small", {"x*f_x": 1, "f_xx": 1}), ("G3", "paper", G3)],
)
def test_the_papers_operators_carry_over_to_unseen_families(name, preset, truth, terms):
    rng = np.random.default_rng(0)
    seen, unseen = synthetic.functions("A", 60, rng), synthetic.functions("B", 20, rng)
    model = fit(synthetic.points(), seen, synthetic.outputs(name, seen), preset=preset)
    assert terms(model) == pytest.approx(truth, abs=1e-9)
    assert distance(model(unseen, splines=True), synthetic.outputs(name, unseen)) < 1e-9


@pytest.mark.parametrize("splines", [False, True])
def test_a_model_gives_the_same_answer_on_a_finer_grid(g3, smooth, splines):
    x, (f, f_x, f_xx, *_) = smooth(128)
    fine = g3.model(f, splines=splines)
    assert distance(fine[:, ::2], g3.model(g3.f, splines=splines)) < 1e-8
    assert distance(fine, f**3 + x * f_x + f_xx) < 1e-8
    np.testing.assert_allclose(g3.model(f, x, splines=splines), fine, atol=1e-7)


def test_polynomial_symbols_go_on_past_the_training_grid(g3):
    x = synthetic.points(256)
    f = np.sin(50 * x) / 2
    assert distance(g3.model(f, splines=True), f**3 + 25 * x * np.cos(50 * x) - 2500 * f) < 1e-6


def test_the_printed_formula_reproduces_the_model(smooth):
    x, d = smooth()
    model = fit(x, d[0], -0.37 * d[2] + 1.3 * np.sin(2 * x) * d[1] - np.pi * d[0] * d[1] + 2 * x)
    printed = sympy.lambdify(sympy.symbols("x f f_x f_xx f_xxx f_xxxx"), sympy.sympify(model.formula))
    x, d = smooth(seed=1)
    assert len(model.terms) == 4
    assert distance(printed(x, *d), model(d[0])) < 1e-10


def test_an_operator_without_a_formula_keeps_its_splines(smooth, tmp_path):
    x, d = smooth(128, 12)
    save_model(fit(x, d[0], np.exp(np.sin(x)) * d[2]), tmp_path)
    model, (x, d) = load_model(tmp_path), smooth(256, seed=1)
    assert (model.formula, model.terms) == (None, ())
    assert "no short formula" in model.notes[-1]
    assert distance(model(d[0]), np.exp(np.sin(x)) * d[2]) < 1e-5
    np.testing.assert_allclose(model.symbol(x, 3), -9 * np.exp(np.sin(x)), rtol=1e-4)


def test_a_nonlocal_operator_is_not_passed_off_as_a_differential_one(smooth):
    x, (f, *_) = smooth()
    model = fit(x, f, np.fft.irfft(np.fft.rfft(f) / (1 + np.arange(33) ** 2)))
    assert model.formula is None
    np.testing.assert_allclose(model.symbol(0.3, np.arange(10)), 1 / (1 + np.arange(10) ** 2), atol=1e-6)
    unseen = np.cos(100 * synthetic.points(256))
    np.testing.assert_allclose(model(unseen), unseen / (1 + 9**2), atol=1e-5)


@pytest.mark.parametrize(
    ("operator", "truth"),
    [
        (lambda x, d: d[2] + 2 * np.cos(1.7 * x) * d[0], {"f_xx": 1, "cos(1.7*x)*f": 2}),
        (lambda x, d: 0.1 * d[2] - np.sin(d[0]), {"f_xx": 0.1, "sin(f)": -1}),
        (lambda x, d: d[2] + 0.5 * d[1] ** 2, {"f_xx": 1, "f_x**2": 0.5}),
        (lambda x, d: -d[4] - d[2] - d[0] * d[1], {"f_xxxx": -1, "f_xx": -1, "f*f_x": -1}),
        (lambda x, d: x * d[1] + x**2 * d[2] + d[3], {"x*f_x": 1, "x**2*f_xx": 1, "f_xxx": 1}),
    ],
)
def test_other_operators_are_found_by_the_splines_and_as_formulas(smooth, operator, truth):
    x, d = smooth(count=24)
    model = fit(x, d[0], operator(x, d))
    expected = sum(c * sympy.sympify(term) for term, c in truth.items())
    place = dict(zip(sympy.symbols("x f f_x f_xx f_xxx f_xxxx"), (0.3, 0.7, 1.1, -0.4, 0.9, 0.2), strict=True))
    assert len(model.terms) == len(truth)
    assert float((sympy.sympify(model.formula) - expected).subs(place)) == pytest.approx(0, abs=1e-7)
    assert model.spline_error < 1e-4


def test_the_symbol_is_that_of_the_linear_part(g3):
    np.testing.assert_allclose(g3.model.symbol(2.0, [1.0, -3.0]), [-1 + 2j, -9 - 6j], atol=1e-9)
    assert g3.model.coverage["xi"] == pytest.approx((-9, 9))


def test_stated_errors_match_the_scatter_under_noise(g3, terms):
    scores = []
    for seed in range(4):
        noise = np.random.default_rng(seed).normal(size=g3.g.shape) * g3.g.std(axis=1, keepdims=True)
        model = fit(g3.x, g3.f, g3.g + 0.01 * noise)
        assert set(terms(model)) == set(G3)
        scores += [(term.coefficient - 1) / term.uncertainty for term in model.terms]
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.6


def test_noise_of_one_size_does_not_let_small_outputs_add_terms(g3, terms):
    rng = np.random.default_rng(0)
    sizes = np.geomspace(0.01, 1, 36)[rng.permutation(36), None]
    f = sizes * g3.f
    g = f**3 + sizes * (g3.g - g3.f**3)
    assert terms(fit(g3.x, f, g + 0.01 * g.std() * rng.normal(size=g.shape))) == pytest.approx(G3, abs=0.02)


def test_noise_alone_gives_no_formula(g3):
    model = fit(g3.x, g3.f, np.random.default_rng(0).normal(size=g3.f.shape))
    assert model.formula is None
    assert model.validation_error > 0.95


@pytest.mark.parametrize(("length", "into", "out"), [(1e-12, 1e15, 1e-12), (1e15, 1e-12, 1e15)])
def test_data_at_any_scale_fit_alike(g3, terms, length, into, out):
    model = fit(length * g3.x, into * g3.f, out * g3.g)
    truth = {"f**3": out / into**3, "x*f_x": out / into, "f_xx": out * length**2 / into}
    assert terms(model) == pytest.approx(truth, rel=1e-8, abs=0)
    assert model.spline_error < 1e-9


def test_single_precision_and_falling_points_add_no_terms(g3, terms):
    model = fit(*(array[..., ::-1].astype(np.float32) for array in (g3.x, g3.f, g3.g)))
    assert terms(model) == pytest.approx(G3, abs=1e-5)


def test_validation_samples_are_never_fitted(g3, terms):
    model = fit(g3.x, g3.f, np.concatenate([g3.g[:30], 1.01 * g3.g[30:]]))
    assert terms(model) == pytest.approx(G3, abs=1e-9)
    assert model.validation_error == pytest.approx(1 / 101)


def test_two_dimensions(terms):
    x, y, rng = synthetic.points(12), 2 * np.arange(10) / 10, np.random.default_rng(0)
    k, m = rng.integers(-4, 5, (2, 12, 20, 1, 1))
    waves = (rng.normal(size=k.shape) + 1j * rng.normal(size=k.shape)) * np.exp(1j * (k * x[:, None] + np.pi * m * y))
    f, g = waves.sum(axis=1).real, (waves * (1j * k * y - (np.pi * m) ** 2 + x[:, None] ** 2)).sum(axis=1).real
    model = fit((x, y), f, g)
    assert terms(model) == pytest.approx({"y*f_x": 1, "f_yy": 1, "x**2*f": 1})
    assert distance(model(f, splines=True), g) < 1e-8


def test_complex_functions(smooth, terms, tmp_path):
    x, real, imag = *smooth(count=12), smooth(count=12, seed=1)[1]
    f, f_xx = real[0] + 1j * imag[0], real[2] + 1j * imag[2]
    g = (0.1 + 0.5j) * f_xx + 1j * abs(f) ** 2 * f
    save_model(fit(x, f, g), tmp_path)
    model = load_model(tmp_path)
    assert terms(model) == pytest.approx({"f_xx": 0.1, "I*f_xx": 0.5, "I*Abs(f)**2*f": 1})
    assert distance(model(f, splines=True), g) < 1e-8


def heat(x, t, modes=(1, 2, 3)):
    return sum(np.exp(-0.3 * (n * np.pi) ** 2 * t[:, None]) * np.sin(n * np.pi * x) / n for n in modes)


@pytest.mark.parametrize(
    ("x", "note"),
    [(np.linspace(0, 2, 49), "repeat the first"), (np.arange(48) / 24, ""), (np.linspace(0, 1, 65), "not periodic")],
)
def test_a_trajectory_gives_its_equation_with_any_ends_and_uneven_times(x, note, terms):
    t = 0.1 * np.linspace(0.2, 1, 41) ** 2
    model = fit_trajectories(x, t, heat(x, t))
    assert terms(model) == pytest.approx({"f_xx": 0.3}, rel=1e-5)
    assert note in " ".join(model.notes)
    assert distance(model(heat(x, t)[0], x), (heat(x, t + 1e-6) - heat(x, t - 1e-6))[0] / 2e-6) < 1e-4


def test_terms_that_the_data_cannot_tell_apart_are_named():
    x, t = np.arange(32) / 16, np.linspace(0, 0.1, 21)
    assert "the data cannot tell f from f_xx" in fit_trajectories(x, t, heat(x, t, [1])).notes


@pytest.mark.parametrize("periodic", [True, False])
def test_a_noisy_trajectory_is_cleaned_or_else_fitted_in_the_weak_form(terms, periodic):
    rng, x, t, k = np.random.default_rng(0), synthetic.points(128), np.linspace(0, 1, 41), np.arange(1, 5)
    c = rng.normal(size=(2, 1, 4)) + 1j * rng.normal(size=(2, 1, 4))
    u = ((c * np.exp((-2j * k - 0.1 * k**2) * t[:, None])) @ np.exp(1j * np.outer(k, x))).real
    model = fit_trajectories(x, t, u + 0.005 * u.std() * rng.normal(size=u.shape), periodic=periodic)
    assert terms(model) == pytest.approx({"f_x": -2, "f_xx": 0.1}, rel=0.01)
    assert any("smoothed" in note for note in model.notes) != periodic


def test_an_interrupted_search_keeps_what_it_has(g3, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(growth, "_better", interrupt)
    assert 1e-3 < fit(g3.x, g3.f, g3.g).spline_error < 0.5


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x, f, g: (changed(x, 20, x[20] + 0.01), f, g), r"uneven grid: the step after x\[(19|20)\]"),
        (lambda x, f, g: (0 * x, f, g), "uneven grid"),
        (lambda x, f, g: (changed(x, 3, np.nan), f, g), r"x\[3\] is not a finite"),
        (lambda x, f, g: (x[:-1], f, g), r"inputs has shape \(36, 64\).*\(samples, 63\)"),
        (lambda x, f, g: (x, f, g[:-1]), r"\(36, 64\) and outputs has shape \(35, 64\)"),
        (lambda x, f, g: (x, changed(f, (2, 5), np.nan), g), r"inputs\[2, 5\] is NaN"),
        (lambda x, f, g: (x, f, changed(g, (0, 1), np.inf)), r"outputs\[0, 1\] is infinite"),
        (lambda x, f, g: (x, np.ma.masked_greater(f, 1), g), "is NaN"),
        (lambda x, f, g: (x, f, 0 * g), "all zero"),
        (lambda x, f, g: (x, f[:1], g[:1]), "at least 2 samples"),
        (lambda x, f, g: (x, f, 1e200 * g), "rescale"),
        (lambda x, f, g: (x, f.astype(str), g), "must hold numbers"),
        (lambda x, f, g: ((x, x, x), f, g), "one or two dimensions"),
    ],
)
def test_bad_pairs_are_named(g3, arguments, message):
    with pytest.raises(InputError, match=message):
        fit(*arguments(g3.x, g3.f, g3.g))


def test_bad_trajectories_are_named(g3):
    t = np.arange(36.0)
    for times, u, message in [
        (changed(t, 4, 3), g3.f, r"t\[3\] is 3 and t\[4\] is 3"),
        (t[:-1], g3.f, "holds 36 times, but t has 35"),
        (t[:3], g3.f[:3], "at least 4 times"),
        (t, 0 * g3.f + g3.f[0], "does not change"),
    ]:
        with pytest.raises(InputError, match=message):
            fit_trajectories(g3.x, times, u)


def test_splines_refuse_another_interval_and_a_formula_holds_there(g3):
    x, f = 2 * g3.x, np.sin(g3.x)
    assert distance(g3.model(f, x), f**3 + g3.x * np.cos(g3.x) - f / 4) < 1e-9
    closed = g3.model(np.append(f, f[0]), np.append(x, -x[0]))
    np.testing.assert_allclose(closed[:-1], g3.model(f, x), atol=1e-9)
    with pytest.raises(InputError, match="the splines were learnt from"):
        g3.model(f, x, splines=True)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "truth"),
    [("KdV", {"f*f_x": -1, "f_xxx": -0.0025}), ("AC", {"f": 5, "f**3": -5, "f_xx": 1e-4})],
)
def test_published_solutions_give_their_equations(data, terms, name, truth):
    arrays = loadmat(data / f"pde/raissi/{name}.mat")
    model = fit_trajectories(arrays["x"], arrays["tt"][0, :120], arrays["uu"].T[:120])
    assert terms(model) == pytest.approx(truth, rel=1e-6)
