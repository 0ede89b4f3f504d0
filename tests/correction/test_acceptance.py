from types import SimpleNamespace

import numpy as np
import pytest
import torch

from holdstill.correction.acceptance import build_outcome, select_candidate
from holdstill.correction.assessment.volume import compute_grade
from holdstill.correction.candidate import Candidate
from holdstill.results import Assessment, Decision

SOURCE = SimpleNamespace(
    summarise_result=lambda error: Assessment(compute_grade(error), "AP", error, np.zeros(4, "f4"))
)
RESTORATION = Decision("cleaning", (0, 3), True, "")


def build_candidate(error_percent, **fields):
    return Candidate(torch.zeros(1), SOURCE, error_percent, **fields)


def build_restoration(error_percent, **fields):
    return build_candidate(error_percent, decisions=(RESTORATION,), is_restored=True, **fields)


@pytest.mark.parametrize(("error", "expected_index"), [(8, 1), (9.95, 0), (11, 0)])
def test_a_change_must_lower_the_estimated_error_by_a_margin(error, expected_index):
    candidates = [build_candidate(10), build_restoration(error)]
    assert select_candidate(candidates) is candidates[expected_index]


def test_a_verified_sibling_correction_has_priority():
    candidates = [build_candidate(1), build_restoration(1, is_shared=True)]
    assert select_candidate(candidates) is candidates[1]


def test_the_outcome_states_the_remaining_error_and_grades_by_it():
    candidates = [build_candidate(15.9), build_restoration(15.0)]
    outcome = build_outcome(candidates, candidates[1], ())
    assert outcome.summary.endswith("estimated error 15.9% before, 15.0% remaining.")
    assert (outcome.after.grade, outcome.decisions) == (4, (RESTORATION,))


def test_the_decisions_of_a_candidate_that_was_not_selected_are_rejected():
    candidates = [build_candidate(6), build_restoration(6)]
    outcome = build_outcome(candidates, candidates[0], ())
    assert [decision.accepted for decision in outcome.decisions] == [False]
    assert not outcome.changed
    assert "estimated error of 6.0%" in outcome.summary
