"""The index simplifier against plain integer arithmetic on every value of the variables."""

import math

import numpy as np
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from test_programs import COUNT, SEED

from cldiff.graph import views
from cldiff.graph.index import Index, Variable, combine

sizes = st.lists(st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12]), min_size=3, max_size=3)
factors = st.sampled_from([-12, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 12, 24])
divisors = st.sampled_from([1, 2, 3, 4, 6, 8, 12, 24])
expressions = st.recursive(
    st.tuples(st.just("linear"), st.tuples(factors, factors, factors), st.integers(-30, 30)),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(["//", "%"]), inner, divisors),
        st.tuples(st.just("sum"), inner, factors, inner, factors),
        st.tuples(st.just("digits"), inner, divisors, divisors, factors),
    ),
    max_leaves=5,
)
examples = settings(max_examples=COUNT * 60, deadline=None, database=None)


def weighted_sum(pairs, constant=0):
    if isinstance(pairs[0][0], Index):
        return combine(pairs, constant)
    return sum(x * factor for x, factor in pairs) + constant


def build(expression, unknowns):
    """Apply an expression to indices, or to arrays."""
    match expression:
        case "linear", scales, constant:
            return weighted_sum(list(zip(unknowns, scales, strict=True)), constant)
        case "//", inner, divisor:
            return build(inner, unknowns) // divisor
        case "%", inner, divisor:
            return build(inner, unknowns) % divisor
        case "sum", left, left_factor, right, right_factor:
            return weighted_sum(
                [(build(left, unknowns), left_factor), (build(right, unknowns), right_factor)]
            )
        case "digits", inner, low, middle, top_factor:
            x = build(inner, unknowns)
            return weighted_sum(
                [(x % low, 1), (x // low % middle, low), (x // (low * middle), top_factor)]
            )


def evaluate(index, grids):
    """Return an index's values, checking the bounds of each of its parts on the way."""
    total = np.full_like(next(iter(grids.values())), index.constant)
    for atom, factor in index.terms:
        if isinstance(atom, Variable):
            total += grids[atom] * factor
        else:
            total += (
                divmod(evaluate(atom.dividend, grids), atom.divisor)[atom.is_remainder] * factor
            )
    assert index.low <= total.min() and total.max() <= index.high
    return total


def unknowns_for(shape):
    grids = dict(zip(map(Variable, shape), np.indices(shape), strict=True))
    return [Index.of(variable) for variable in grids], grids


@seed(SEED)
@examples
@given(sizes, expressions)
def test_simplifying_keeps_every_value(shape, expression):
    unknowns, grids = unknowns_for(shape)
    index, expected = build(expression, unknowns), build(expression, list(grids.values()))
    np.testing.assert_array_equal(evaluate(index, grids), expected)
    for axis, variable in enumerate(grids):
        if (stride := index.stride_along(variable)) is not None:
            assert (np.diff(expected, axis=axis) == stride).all()
    assert not index.is_multiple_of(4) or not (expected % 4).any()


@seed(SEED)
@examples
@given(sizes, expressions, expressions)
def test_substituting_keeps_every_value(shape, outer, inner):
    unknowns, grids = unknowns_for(shape)
    arrays = list(grids.values())
    replacement = {next(iter(grids)): build(inner, unknowns) % shape[0]}
    expected = build(outer, [build(inner, arrays) % shape[0], *arrays[1:]])
    index = build(outer, unknowns).substitute(replacement)
    np.testing.assert_array_equal(evaluate(index, grids), expected)


@seed(SEED)
@examples
@given(sizes, st.randoms(use_true_random=True))
def test_chains_of_reshapes_and_transposes_find_the_right_element(shape, random):
    coordinates, grids = unknowns_for(shape)
    source = np.arange(math.prod(shape)).reshape(shape)
    array = source
    for _ in range(3):
        new_shape, left = [], source.size
        for _ in range(random.randrange(4)):
            new_shape.append(random.choice([d for d in range(1, left + 1) if left % d == 0]))
            left //= new_shape[-1]
        new_shape.append(left)
        coordinates = views.reshape(tuple(coordinates), array.shape, tuple(new_shape))
        order = random.sample(range(len(new_shape)), len(new_shape))
        coordinates = [coordinates[axis] for axis in order]
        array = array.reshape(new_shape).transpose(order)
    np.testing.assert_array_equal(array[tuple(evaluate(x, grids) for x in coordinates)], source)
