"""Published optima. The paper's own code gave them, unless a comment says otherwise."""

import csv

import numpy as np
import pytest

from populations import fitted, from_shared, moments, one_edge
from support import shared


@pytest.mark.parametrize(
    ("name", "continuous", "family", "expected", "precision"),
    [
        ("venticu.csv", True, "markov", 4299.424575, 1e-6),
        # From a profile likelihood: the paper's code stops short of the boundary.
        ("venticu.csv", True, "mixture", 4277.3424, 1e-4),
        ("ebmt.csv", True, "markov", 28243.904150, 1e-6),
        ("ebmt.csv", True, "mixture", 22482.159764, 1e-6),
        ("mvad.csv", False, "markov", 9692.032740, 1e-6),
    ],
)
def test_the_optimum_is_the_known_one(name, continuous, family, expected, precision):
    model = fitted(*from_shared(name, continuous), family, parts=3)
    assert model.converged
    assert -model.log_likelihood == pytest.approx(expected, abs=precision)


@pytest.mark.parametrize(("family", "reached"), [("dirichlet", 9573.3802), ("mixture", 9540.4315)])
def test_the_mvad_mixtures_are_at_least_as_good_as_the_unconverged_reference(family, reached):
    statistics, graph = from_shared("mvad.csv", continuous=False)
    model = fitted(statistics, graph, family)
    assert model.converged
    assert reached - 0.01 < -model.log_likelihood <= reached
    assert model.score(statistics).sum() == pytest.approx(model.log_likelihood, rel=1e-12)


def test_three_venticu_edges_have_exactly_no_spread():
    data = from_shared("venticu.csv", continuous=True)
    mixture, chain = fitted(*data), fitted(*data, "markov")
    plain = moments(mixture)[1] == 0
    assert plain.sum() == 3
    np.testing.assert_array_equal(moments(mixture)[0, plain], moments(chain)[0, plain])
    assert [note.count(" to ") for note in mixture.notes if "No spread" in note] == [3]


@pytest.mark.parametrize(
    ("cohort", "expected"), [("regular", (0.704, 1.182)), ("high_end", (0.668, 3.806))]
)
def test_churn_is_beta_distributed_as_fader_and_hardie_found(cohort, expected):
    with shared("fader_hardie_survival.csv").open() as file:
        alive = [round(10 * float(row[cohort])) for row in csv.DictReader(file)][:8]
    sizes = [*-np.diff(alive), alive[-1]]
    churned, years = np.repeat([7 * [1] + [0], [*range(1, 8), 7]], sizes, axis=1)
    (edge,) = fitted(*one_edge(churned, years, continuous=False)).effects()
    assert (edge["alpha"], edge["beta"]) == pytest.approx(expected, abs=5e-4)


def test_segments_predict_held_out_ebmt_patients_better_than_the_paper():
    statistics, graph = from_shared("ebmt.csv", continuous=True)
    folds, total = np.arange(len(statistics)) % 10, 0
    for fold in range(10):
        model = fitted(statistics[folds != fold], graph, segments=5, threads=1)
        assert model.converged
        total += model.score(statistics[folds == fold]).sum()
    # The paper's best is 9.918.
    assert -total / len(statistics) <= 9.42
