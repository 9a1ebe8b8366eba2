"""What each fit of a benchmark may see, what is scored, resuming, and the command. All trials are synthetic."""

import csv
import json
import re
from dataclasses import dataclass, replace
from html.parser import HTMLParser

import mne
import numpy as np
import pandas
import pytest
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, LinearSVC

from heptad.neuro_eeg.classical import ClassicalDecoder
from heptad.neuro_eeg.comparison import benchmark, fingerprints, plot_comparison
from heptad.neuro_eeg.comparison.entrants import read_decoders
from heptad.neuro_eeg.decoder import Decoder
from heptad.neuro_eeg.networks.decoder import NeuralDecoder
from heptad.neuro_eeg.networks.storage import new_backbone, save_backbone
from heptad.neuro_eeg.scores import decide, score
from heptad.neuro_eeg.trials import TEST, TRAIN, VALIDATION
from heptad.shared import ComputationError, InputError

SEEN = []


@pytest.fixture
def study(rhythms):
    def make(subjects=3, noise=0.0, **known):
        split = np.tile(np.repeat([TRAIN, VALIDATION, TEST], [12, 4, 8]), subjects)
        known = {"subjects": np.arange(1, subjects + 1).repeat(24), "split": split, "name": "study"} | known
        trials = rhythms(24 * subjects, seconds=1, **known)
        more = noise * np.random.default_rng(1).standard_normal(trials.signals.shape, np.float32)
        return replace(trials, signals=trials.signals + more)

    return make


@dataclass(repr=False, eq=False)
class Spy(Decoder):
    """Records the trials' numbers, which are their first samples. Further training makes it answer wrongly."""

    adaptable = True

    def pretrained_on(self):
        return {"study": ["2", "99"], "another": ["1"]}

    def _fit(self, training, validation, run):
        self.wrong_ = 0
        SEEN.append([part.signals[:, 0, 0].astype(int) for part in (training, validation)])

    def _adapt(self, training, validation):
        self._fit(training, validation, None)
        self.wrong_ = 1

    def _outputs(self, trials):
        return np.eye(2)[(trials.signals[:, 0, 0].astype(int) + self.wrong_) % 2]


class Guess(BaseEstimator):
    """Has no probabilities, and fails where it is told to."""

    def __init__(self, fails_at=0):
        self.fails_at = fails_at

    def fit(self, X, y):
        if len(X) == self.fails_at:
            raise RuntimeError("<b>out of luck</b>")
        print("fitted")
        return self

    def predict(self, X):
        return np.random.randint(2, size=len(X))  # noqa: NPY002


def log_power(X):
    return np.log(X.var(-1))


def column(result, decoder, protocol, name="accuracy"):
    return [row[name] for row in result.scores if (row["decoder"], row["protocol"]) == (decoder, protocol)]


def test_each_of_3n_plus_1_fits_sees_its_own_subjects_and_no_test_trial(study):
    trials = study(4)
    trials.signals[:, 0, 0] = np.arange(len(trials))
    SEEN.clear()
    result = benchmark(trials, {"spy": Spy()})
    given = []
    for training, validation in SEEN:
        assert (set(trials.split[training]), set(trials.split[validation])) == ({TRAIN}, {VALIDATION})
        assert set(trials.subjects[training]) == set(trials.subjects[validation])
        given.append("".join(sorted(set(trials.subjects[training]))))
    assert given == ["1234", "1", "2", "3", "4", "234", "1", "134", "2", "124", "3", "123", "4"]
    assert result.fits == 13
    assert [result.summary("spy", protocol).mean for protocol in range(1, 7)] == [1, 1, 1, 1, 0, 1]
    assert any("pre-trained on subject 2 of study" in warning for warning in result.warnings)
    for protocols, fits in (([1], 1), ([2, 3], 4), ([4], 4), ([6], 8)):
        SEEN.clear()
        fewer = benchmark(trials, {"spy": Spy()}, protocols=protocols)
        assert len(SEEN) == fits
        assert "saw their test trials" in fewer.warnings[0]
        assert ("not new to it" in fewer.warnings[0]) == (protocols[-1] >= 3)


def test_scores_are_those_of_decoders_that_are_fitted_by_hand(study):
    trials = study(noise=30)
    result = benchmark(trials, "fb-tangent")

    def area(fitted_on, scored):
        decoder = ClassicalDecoder("fb-tangent").fit(trials.take(np.isin(trials.subjects, fitted_on)).part(TRAIN))
        test = trials.take(trials.subjects == scored).part(TEST)
        return score(test.labels, decide(decoder, test), decoder.classes_)["auc"]

    expected = area(list("123"), "2"), area("2", "2"), (area("2", "1") + area("2", "3")) / 2, area(list("13"), "2")
    assert len(set(expected)) > 2
    assert [column(result, "fb-tangent", protocol, "auc")[1] for protocol in (1, 2, 3, 4)] == pytest.approx(expected)
    assert list(result.not_applicable["fb-tangent"]) == [5, 6]


def test_without_further_training_fine_tuning_equals_zero_shot_and_nothing_drops(study):
    name = "st-eegformer:pretrained=none:adapt_epochs=0:sizes.width=16:sizes.depth=1"
    result = benchmark(study(2, noise=20), [name], protocols=[4, 5, 6], epochs=1, device="cpu")
    assert column(result, name, 5, "auc") == column(result, name, 4, "auc")
    assert column(result, name, 6, "auc") == column(result, name, 6) == [0, 0]


def test_a_real_difference_is_found_and_shuffled_labels_score_at_chance(study):
    trials, decoders = study(9), {"csp": "csp", "guess": Guess()}
    result = benchmark(trials, decoders, protocols=[2])
    assert re.search("csp beats guess .* guess is not shown to be better than chance", result.verdict[0])
    assert column(result, "guess", 2, "auc") == [None] * 9
    shuffled = replace(trials, labels=trials.labels[np.random.default_rng(0).permutation(len(trials))])
    result = benchmark(shuffled, decoders, protocols=[1, 2, 3, 4], metric="balanced_accuracy")
    assert all(abs(summary.mean - 0.5) < 0.15 for summary in result.summaries)
    assert not any(test.significant for test in (*result.differences, *result.against_chance))
    assert result.verdict[0].startswith("The signal is weak")


def test_foreign_estimators_need_no_probabilities_and_adapt_by_partial_fit(study):
    margins = make_pipeline(FunctionTransformer(log_power), LinearSVC())
    result = benchmark(study(), {"margins": margins, "sgd": SGDClassifier()}, seeds=2)
    assert column(result, "margins", 4, "auc") == column(result, "margins", 4) == [1, 1, 1]
    assert (list(result.not_applicable), len(column(result, "sgd", 6)), result.fits) == (["margins"], 3, 2 * (7 + 10))
    each = [
        column(benchmark(study(), [SGDClassifier()], protocols=[2], seed=s), "SGDClassifier", 2, "auc") for s in (0, 1)
    ]
    assert each[0] != each[1]
    assert column(result, "sgd", 2, "auc") == pytest.approx(np.mean(each, 0))


def test_the_auc_takes_each_class_from_its_own_column_or_stays_empty(study):
    class Backwards(LogisticRegression):
        def fit(self, X, y):
            super().fit(X, -y).classes_ *= -1
            return self

    trials = study(1)
    trials.labels[2::3], trials.signals[2::3] = "feet", 9 * trials.signals[2::3]
    last = {"plain": LogisticRegression(), "backwards": Backwards(), "pairs": SVC(decision_function_shape="ovo")}
    result = benchmark(trials, {name: make_pipeline(FunctionTransformer(log_power), e) for name, e in last.items()})
    assert [column(result, name, 2, "auc") for name in last] == [[1], [1], [None]]


def test_a_failing_fit_loses_nothing_else_and_text_stays_text(study, tmp_path):
    result = benchmark(study(name="<i>$x^$"), {"=$\\frac$<u>": Guess(fails_at=24), "csp": "csp"}, out=tmp_path)
    assert "3 of 7 fits" in result.failures["=$\\frac$<u>"]
    assert [len(column(result, name, 4)) for name in result.decoders] == [0, 3]
    assert len(column(result, result.decoders[0], 2)) == 3
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;out of luck" in page
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(page)
    assert not {"i", "u", "script", "link", "a"} & set(tags)
    assert "img" in tags
    assert not re.search('<[iu]>|(src|href)="(?!data:)', page)
    assert "\n'=$" in (tmp_path / "scores.csv").read_text()
    with pytest.raises(ComputationError, match="out of luck"):
        benchmark(study(), {"guess": Guess(fails_at=36)}, protocols=[1])


def test_a_run_resumes_and_reuses_nothing_stale(study, tmp_path, monkeypatch):
    monkeypatch.setattr("heptad.neuro_eeg.comparison.report.page", lambda result: "")
    trials = study(noise=30)

    def interrupt(fraction, remark):
        if fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        benchmark(trials, "csp", out=tmp_path, on_progress=interrupt)
    resumed = benchmark(trials, "csp", out=tmp_path)
    assert (resumed.reused, resumed.scores) == (4, benchmark(trials, "csp").scores)
    next((tmp_path / "fits").iterdir()).write_bytes(b"cut short")
    assert benchmark(trials, {"renamed": "csp", "new": "tangent"}, out=tmp_path).reused == 6
    assert benchmark(trials, "csp:filters=2", out=tmp_path).reused == 0
    for change in ("signals", "labels", "split", "subjects"):
        changed = replace(trials, **{change: np.roll(getattr(trials, change), 1, 0)})
        assert benchmark(changed, "csp", protocols=[1], out=tmp_path).reused == 0
    runs = ([4], [4, 5], [4, 6])
    assert [benchmark(trials, [SGDClassifier()], protocols=p, out=tmp_path).reused for p in runs] == [0, 0, 6]


def test_a_fingerprint_follows_pretrained_weights_and_the_users_code(tmp_path):
    prints = []
    for power in (2, 4):
        save_backbone(new_backbone("st-eegformer", "small", {"depth": 1}), tmp_path / "model")
        code = f"class Own:\n    def fit(self, X, y): return self\n    def predict(self, X): return X ** {power}\n"
        (tmp_path / "own.py").write_text(code)
        for _ in range(2):
            own = read_decoders(f"{tmp_path}/own.py:Own")["Own"]
            prints += map(fingerprints.of_estimator, (own, NeuralDecoder(pretrained=tmp_path / "model")))
    assert len(set(prints)) == 4
    assert prints[:2] == prints[2:4]


def test_a_fingerprint_follows_lambdas_global_settings_and_tokenizers(tmp_path, monkeypatch):
    functions = [lambda X: X**2, lambda X: X**4, lambda X: np.log(X), lambda X: np.exp(X)]
    assert len({fingerprints.of_estimator(FunctionTransformer(function)) for function in functions}) == 4

    def count(X):
        return X[..., : len(SEEN)]

    prints = []
    for value in (1, 2, 1):
        monkeypatch.setitem(globals(), "SEEN", [0] * value)
        (tmp_path / "model.safetensors").write_bytes(bytes(value))
        estimators = FunctionTransformer(count), NeuralDecoder("tfm-biot", sizes={"tokenizer": str(tmp_path)})
        prints += map(fingerprints.of_estimator, estimators)
    assert (len(set(prints)), prints[:2]) == (4, prints[4:])


def test_a_split_by_subject_needs_one_fit_for_zero_shot(study):
    result = benchmark(study(4, split=np.repeat([TRAIN, VALIDATION, TEST, TEST], 24)), "csp", protocols=[1, 2, 4])
    assert (result.fits, column(result, "csp", 4, "subject")) == (1, ["3", "4"])
    assert "holds out whole subjects" in result.not_applicable["csp"][2]


def test_a_diagnosis_is_scored_on_subjects_that_were_left_out(study):
    trials = study(6)
    trials = replace(trials.take(np.argsort(trials.labels, kind="stable")), subjects=trials.subjects)
    result = benchmark(replace(trials, split=np.full_like(trials.split, -1)), "csp")
    assert {(row["protocol"], row["accuracy"], row["auc"], row["trials"]) for row in result.scores} == {
        (4, 1, None, 24)
    }
    assert result.summary("csp", 4).chance == 0.5
    assert "right on all but 3 of the 6 subjects" in result.warnings[0]
    assert "each subject has one label" in result.notes[0]
    with pytest.raises(InputError, match="none has a balanced accuracy"):
        benchmark(trials, "csp", metric="balanced_accuracy")


def test_controls_with_one_label_beside_patients_with_two_do_not_make_chance_perfect(study):
    trials = study(4, split=-1)
    trials = trials.take(np.isin(trials.subjects, ["1", "2"]) | (trials.labels == "left"))
    trials.labels[np.isin(trials.subjects, ["3", "4"])] = "well"
    result = benchmark(replace(trials, runs=trials.labels), "csp")
    assert [(summary.protocol, summary.chance) for summary in result.summaries] == [(4, 0.5)]
    assert "subjects 3, 4 have one label, so under protocol 1" in " ".join(benchmark(trials, "csp").warnings)


def test_ages_are_values_and_a_doubtful_task_is_named(study):
    trials = study(8, split=-1)
    result = benchmark(replace(trials, labels=np.arange(20, 28).repeat(24).astype(str)), "csp")
    assert (result.metric, result.summary("csp", 4).chance) == ("mse", pytest.approx(np.var(range(8))))
    assert "--task classification" in result.notes[0]
    assert "--task regression" in benchmark(replace(trials, labels=np.arange(4).repeat(48).astype(str)), "csp").notes[0]


def test_the_verdict_says_where_means_are_over_different_subjects(study):
    trials = study().take(slice(2, None))
    result = benchmark(trials, {"csp": "csp", "guess": Guess(fails_at=12)}, protocols=[2])
    assert "not all over the same subjects" in result.verdict[0]
    assert list(read_decoders(name for name in ("csp", "tangent"))) == ["csp", "tangent"]


def test_one_subject_gets_scores_and_the_reason_for_no_test(study):
    result = benchmark(study(1), "csp,tangent")
    assert (result.fits, result.differences, column(result, "csp", 2)) == (2, (), [1])
    assert "too small for any test" in result.warnings[0]
    assert len(plot_comparison(result).axes) == 2
    with pytest.raises(InputError, match="there is only one subject"):
        benchmark(study(1), "csp", protocols=[4])


def test_subjects_that_lack_a_class_are_named(study):
    trials = study()
    trials.labels[(trials.subjects == "1") & (trials.labels == "left")] = "feet"
    result = benchmark(trials.take((trials.subjects != "3") | (trials.labels == "right")), "tangent", metric="accuracy")
    assert column(result, "tangent", 2, "subject") == ["1", "2"]
    assert column(result, "tangent", 4) == [0.5, 0.5, 1]
    assert "subject 3 alone" in " ".join(result.warnings)


def test_drift_and_recordings_of_one_label_are_warned_of(study):
    trials = study()
    drifting = replace(trials, signals=trials.signals + np.linspace(0, 200, 128, dtype=np.float32), runs=trials.labels)
    for data, expected in ((trials, False), (drifting, True)):
        warnings = " ".join(benchmark(data, "csp,fb-tangent", protocols=[2]).warnings)
        assert ("weakens csp." in warnings) == ("recognising the recording" in warnings) == expected


def test_epochs_with_values_in_their_metadata_are_a_regression():
    generator = np.random.default_rng(0)
    values, signals = generator.uniform(0, 1, 90), generator.standard_normal((90, 2, 128))
    signals[:, 0] *= np.exp(2 * values)[:, None]
    metadata = pandas.DataFrame({"subject": np.repeat(["a", "b", "c"], 30), "label": values})
    epochs = mne.EpochsArray(
        signals * 1e-5, mne.create_info(["C3", "C4"], 128, "eeg"), metadata=metadata, verbose=False
    )
    result = benchmark(epochs, "tangent,csp")
    assert (result.metric, list(result.to_frame().columns[3:6])) == ("r", ["mse", "r", "r2"])
    assert min(column(result, "csp", 4, "r")) > 0.9


def test_the_command_writes_its_files_and_two_jobs_give_the_same_scores(study, run, tmp_path):
    trials = study(noise=30)
    arrays = {"X": trials.signals, "y": trials.labels, "subject": trials.subjects, "split": trials.split}
    np.savez(tmp_path / "study.npz", **arrays, sfreq=128, ch_names=trials.channels)
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nfrom sklearn.ensemble import ExtraTreesClassifier\n"
        "from sklearn.pipeline import make_pipeline\nfrom sklearn.preprocessing import FunctionTransformer\n"
        "def power(X):\n    print('noise')\n    return np.log(X.var(-1))\n"
        "def forest(trees):\n    return make_pipeline(FunctionTransformer(power), ExtraTreesClassifier(trees))\n"
    )
    command = (
        "benchmark",
        tmp_path / "study.npz",
        "--decoders",
        f"csp:bands=8-13+18-22,{tmp_path}/mine.py:forest:trees=3",
    )
    record = run(*command, "--out", tmp_path / "one", "--json", "--plot", tmp_path / "scores.png")
    assert "Zero-shot (4): csp:bands=8-13+18-22 has" in run(*command, "--out", tmp_path / "two", "--jobs", 2)
    assert "Warning: The study is too small" in run.stderr
    one, two = ((tmp_path / name / "scores.csv").read_text() for name in ("one", "two"))
    rows = list(csv.DictReader(one.splitlines()))
    assert one == two
    assert [(row["decoder"], int(row["protocol"]), row["subject"], float(row["accuracy"])) for row in rows] == [
        (row["decoder"], row["protocol"], row["subject"], row["accuracy"]) for row in record["scores"]
    ]
    assert len(rows) == 2 * 4 * 3
    assert json.loads((tmp_path / "one" / "tests.json").read_text())["differences"] == record["differences"]
    assert (tmp_path / "scores.png").read_bytes().startswith(b"\x89PNG")
    assert "--protocols takes" in run(*command, "--out", tmp_path / "one", "--protocols", "1,7", status=2)
    assert "two outputs" in run(*command, "--out", tmp_path / "a.png", "--plot", tmp_path / "a.png", status=2)
    assert "not a writable folder" in run(*command, "--out", tmp_path / "study.npz", status=2)


@pytest.mark.parametrize(
    ("decoders", "message"),
    [
        ("csp,lda", "no decoder 'lda'"),
        ("csp,CSP", "named twice"),
        ("csp:4", ":name=value"),
        ("csp:depth=2", "no option 'depth'"),
        ("csp,cca", "flicker frequency"),
        ("absent.py:make", "no such file"),
        ("json:loads", "gives no estimator"),
        ({"class": LogisticRegression}, "not an estimator"),
    ],
)
def test_a_decoder_that_cannot_be_made_is_refused_before_any_fit(study, decoders, message, tmp_path):
    with pytest.raises(InputError, match=message):
        benchmark(study(), decoders, out=tmp_path)
    assert not list(tmp_path.iterdir())
