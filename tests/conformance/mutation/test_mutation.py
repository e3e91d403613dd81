"""A seeded sample of the survey."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conformance.mutation.mutants import mutants_of
from tests.conformance.mutation.survey import SURVIVED, TOY, UNCHANGED, Laboratory, explained

MUTANTS = {mutant.name: mutant for mutant in mutants_of(TOY)}
# These once passed: a plan with another chip's memory in any span, and one with a stale program.
ONCE_MISSED = [
    "bind_span: drop the term: span->memory->base.chip != self->part->program->base.chip",
    "bind_plan: ignore the status: check_usable(&program->base, error)",
]


@pytest.fixture(scope="module")
def laboratory(tmp_path_factory):
    return Laboratory(tmp_path_factory.mktemp("mutants"))


def test_there_are_enough_mutants_and_each_explained_survivor_is_one():
    assert len(MUTANTS) >= 300
    assert explained() <= MUTANTS.keys()


def test_the_unchanged_driver_passes_under_the_sanitizers_too(laboratory):
    assert laboratory.verdict(UNCHANGED) == SURVIVED


def test_a_sample_of_the_others_is_caught(laboratory):
    names = ONCE_MISSED + random.Random(1).sample(sorted(MUTANTS.keys() - explained()), 20)
    with ThreadPoolExecutor(3) as pool:
        verdicts = pool.map(lambda name: laboratory.verdict(MUTANTS[name]), names)
        assert [name for name, one in zip(names, verdicts, strict=True) if one == SURVIVED] == []
