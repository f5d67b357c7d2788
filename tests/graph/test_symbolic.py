"""A recipe gives what the code would, or declines."""

import math
import pickle

import pytest

from cldiff.graph.recipe import record
from cldiff.graph.symbolic import largest, one_step


@one_step
def divisors(number):
    return tuple(x for x in range(1, 5) if number % x == 0)


def recipe_for(function, *samples):
    recipe = None
    for numbers in samples:
        recipe = record(lambda given: [function(*given)], list(numbers), recipe, shared=())
    return pickle.loads(pickle.dumps(recipe))


def served(function, recipe):
    """Return the pairs that a recipe accepts, having checked what it gives for them."""
    results = {(a, b): recipe.follow([a, b]) for a in range(1, 13) for b in range(1, 13)}
    results = {pair: result for pair, result in results.items() if result is not None}
    assert repr(results) == repr({pair: [function(*pair)] for pair in results})
    return set(results)


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda a, b: (-(-a // b) * b, a % b, 7 - a, a / 2, 1 << b, abs(a - b), a * 0.0), 144),
        (lambda a, b: (math.prod([a, b, 3]), sum([a, b]), divmod(a, b), largest(a, b, 6)), 144),
        (lambda a, b: (isinstance(a, int), isinstance(a / b, int), a * 1.0, 0 + b), 144),
        (lambda a, b: max(a, b), 66),
        (lambda a, b: a if b % 4 else -a, 108),
        (lambda a, b: (a, 1) == (b, 1), 132),
        (lambda a, b: (divisors(a), b), 48),
        (lambda a, b: (f"{a}", b), 12),
        (lambda a, b: ([0] * a, b), 12),
        (lambda a, b: (list(range(a)), b), 12),
        (lambda a, b: ({3: "three"}.get(a), b), 12),
        (lambda a, b: (a.bit_length(), round(a / 2), ~b), 12),
        (lambda a, b: (math.sqrt(a), math.gcd(a, 6), b), 12),
    ],
)
def test_whatever_a_size_decides_is_checked(function, count):
    assert len(served(function, recipe_for(function, (2, 5), (9, 10)))) == count


def test_numbers_that_never_varied_or_were_always_equal_must_stay_so():
    assert served(pow, recipe_for(pow, (2, 5))) == {(2, 5)}
    assert served(pow, recipe_for(pow, (2, 5), (3, 5))) == {(a, 5) for a in range(1, 13)}
    assert served(pow, recipe_for(pow, (2, 2), (3, 3))) == {(a, a) for a in range(1, 13)}


def test_a_recipe_can_be_followed_while_another_is_recorded():
    def inner(a, b):
        return a * b if a > 4 else a + b

    recipe = recipe_for(inner, (7, 2), (8, 3))

    def outer(a, b):
        return (recipe.follow([a + 1, b]) or [inner(a + 1, b)])[0]

    assert len(served(outer, recipe_for(outer, (2, 5), (9, 10)))) == 9 * 12
