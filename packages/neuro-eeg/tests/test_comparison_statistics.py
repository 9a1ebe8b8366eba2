"""The benchmark's tests against SciPy, and on synthetic scores that hold no difference."""

import numpy as np
import pytest
from scipy import stats

from heptad.neuro_eeg.comparison import analysis, statistics


def tables(scores, protocol=2):
    return {(name, protocol): {(s, s): value for s, value in enumerate(row)} for name, row in enumerate(scores)}


def findings(given, metric="accuracy", correction="holm", family="protocol"):
    return analysis.correct(analysis.between_decoders(given, metric, 0), correction, family, 0.05)


@pytest.mark.parametrize(("subjects", "tied"), [(4, False), (9, False), (9, True), (30, False)])
def test_wilcoxons_p_equals_scipys(subjects, tied):
    for seed in range(3):
        differences = np.random.default_rng(seed).normal(1, 2, subjects).round(0 if tied else 8)
        assert statistics.wilcoxon(differences / 240) == pytest.approx(stats.wilcoxon(differences).pvalue)


def test_the_sign_flip_p_equals_scipys_and_its_draws_come_close(monkeypatch):
    differences = np.random.default_rng(0).normal(0.5, 1, 11).round(1)
    exact = stats.permutation_test((differences,), np.mean, permutation_type="samples", n_resamples=np.inf).pvalue
    assert statistics.sign_flip(differences) == pytest.approx(exact)
    monkeypatch.setattr(statistics, "MOST_EXACT", 5)
    assert statistics.sign_flip(differences) == pytest.approx(exact, rel=0.1)


def test_the_smallest_p_decides_how_many_subjects_are_needed():
    for family in (1, 3, 6, 15):
        needed = statistics.subjects_needed(family, 0.05)
        enough, short = (family * statistics.sign_flip(np.ones(count)) for count in (needed, needed - 1))
        assert enough <= 0.05 < short


def test_corrections_follow_holm_and_bonferroni():
    p = np.array([0.04, 0.01, 0.03, 0.6])
    assert statistics.corrected(p, "holm") == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert statistics.corrected(p, "bonferroni") == pytest.approx([0.16, 0.04, 0.12, 1])


def test_the_interval_equals_scipys_bootstrap():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.bootstrap((values,), np.mean, method="percentile", random_state=1).confidence_interval
    assert statistics.interval(values) == pytest.approx(tuple(expected), abs=0.03)


def test_identical_decoders_give_p_of_one_and_share_their_ranks():
    own = np.random.default_rng(0).uniform(0.6, 0.9, 9)
    given = tables([own, own * 3 / 3, own - 0.1, own + 0.05])
    same = next(test for test in findings(given) if {test.first, test.second} == {0, 1})
    assert (same.wilcoxon_p, same.permutation_p, same.p, same.mean) == (1, 1, 1, 0)
    for metric, expected in (("accuracy", [2.5, 2.5, 4, 1]), ("mse", [2.5, 2.5, 1, 4])):
        summaries = analysis.summarise(given, dict.fromkeys(range(9), 0.5), metric, 0)
        assert [summary.rank for summary in summaries] == expected


def test_the_better_decoder_comes_first_and_the_family_is_as_stated():
    own = np.random.default_rng(0).uniform(0.6, 0.9, 9)
    given = tables([own, own + 0.1], 1) | tables([own, own + 0.1], 2)
    assert [(t.first, t.p, t.significant) for t in findings(given)] == [(1, 2**-8, True)] * 2
    assert [(t.first, t.p, t.family) for t in findings(given, "mse", family="all")] == [(0, 2**-7, 2)] * 2


def test_at_most_one_family_in_twenty_reports_a_difference_on_null_scores(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 2)
    generator, false, rows_alone, transfer = np.random.default_rng(0), [], [], []
    for _ in range(300):
        scores = generator.normal(0.7, 0.1, 9) + generator.normal(0, 0.03, (3, 9))
        false.append(any(test.significant for test in findings(tables(scores))))
        # Each decoder happens to suit some subjects, whether it is scored or trained on them.
        crossed = scores[:, None] + 0.5 * scores[:, :, None] + generator.normal(0, 0.01, (3, 9, 9))
        cells = [{(i, j): each[i, j] for i in range(9) for j in range(9) if i != j} for each in crossed]
        transfer.append(any(t.significant for t in findings({(name, 3): c for name, c in enumerate(cells)})))
        rows_alone.append(any(test.significant for test in findings(tables(crossed.mean(2)))))
    assert 0 < np.mean(false) <= 0.05
    assert np.mean(transfer) <= 0.05 < 0.25 < np.mean(rows_alone)
