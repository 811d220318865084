"""The prover and the index simplifier against enumeration: whatever they claim holds at every point."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from autofuse.ir import conditions, extents
from autofuse.ir.index import Index
from tests.fuzz.expressions import DIVISORS, World, extent_text, index_text
from tests.fuzz.sampling import sample

randoms = st.randoms(use_true_random=False)


def check_extent(random):
    world = World(random)
    text, other_text, divisor_text = extent_text(random, 3), extent_text(random, 2), random.choice(DIVISORS)
    context = f"{text} and {other_text}, divisor {divisor_text}, for {world}"
    extent, other, divisor = map(world.symbolic, (text, other_text, divisor_text))
    values, others, divisors = (
        np.array([eval(t, dict(point)) for point in world.points]) for t in (text, other_text, divisor_text)
    )
    assert [world.value(extent, point) for point in world.points] == list(values), context

    low, high = extents.span(extent)
    assert low <= values.min() and values.max() <= high, context
    factor = extents.known_factor(extent)
    assert not (values % factor if factor else values).any(), context
    if (quotient := extents.exact_div(extent, divisor)) is not None:
        assert (divisors * [world.value(quotient, point) for point in world.points] == values).all(), context
    # The tightest false claims are the ones that an unsound rule would let through.
    assert not extents.at_most(other + int((values - others).min()) + 1, extent), context
    assert not extents.at_most(extent, other + int((values - others).max()) - 1), context


def check_index(random):
    world, text = World(random, "ijk"), index_text(random, random.randint(1, 4))
    index, lane = world.symbolic(text), world.variables["k"]
    context = f"{text} became {index} for {world}"
    factor, stride = index.known_factor, index.stride(lane)
    for point in world.points:
        values = eval(text, dict(point))
        assert (world.value(index, point) == values).all(), context
        low, high = (world.value(bound, point) for bound in index.bounds)
        assert low <= values.min() and values.max() <= high, context
        assert not (values % factor if factor else values).any(), context
        assert stride is None or (np.diff(values) == world.value(stride, point)).all(), context


def check_substitution(random):
    world, text, inner = World(random, "ijk"), index_text(random, 3), index_text(random, 2)
    replacement = world.symbolic(inner) % world.variables["i"].extent
    index = world.symbolic(text).substitute({world.variables["i"]: replacement})
    for point in world.points:
        values = eval(text, point | {"i": eval(inner, dict(point)) % len(point["i"])})
        assert (world.value(index, point) == values).all(), f"{text} with i = {replacement} became {index} for {world}"


def check_condition(random):
    world = World(random, "ijk")
    text = f"{index_text(random, random.randint(1, 3))} * {random.choice([1, -1])} + {extent_text(random, 1)}"
    condition, context = world.symbolic(text), f"{text} >= 0 for {world}"
    mask = conditions.mask_of([condition])
    for_lanes = {every: conditions.over(condition, [world.variables["k"]], every=every) for every in (True, False)}
    for point in world.points:
        holds = eval(text, dict(point)) >= 0
        assert (holds == (world.value(mask[0] if mask else Index.of(0), point) >= 0)).all(), context
        for every, claim in for_lanes.items():
            expected = (holds.all if every else holds.any)(axis=-1, keepdims=True)
            assert claim is None or ((world.value(claim, point) >= 0) == expected).all(), context


@sample(300, shrink=True)
@given(randoms)
def test_claims_about_extents_hold(random):
    check_extent(random)


@sample(300, shrink=True)
@given(randoms)
def test_a_simplified_index_keeps_its_values_bounds_factor_and_stride(random):
    check_index(random)


@sample(150, shrink=True)
@given(randoms)
def test_substitution_is_composition(random):
    check_substitution(random)


@sample(300, shrink=True)
@given(randoms)
def test_a_simplified_condition_holds_at_the_same_points(random):
    check_condition(random)
