from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cldiff
from cldiff.autograd import gradcheck, gradgradcheck


def test_translate_fills_with_the_padding():
    expected = np.full((2, 3, 5), 99, np.float32)
    expected[1, 2, :2] = 42
    x = cldiff.full((2, 3, 5), 42.0)
    assert_array_equal(cldiff.translate(x, (1, 2, -3), padding=99).numpy(), expected)


def test_a_new_padding_needs_no_build():
    x = cldiff.tensor([1, 2, 3])
    assert cldiff.translate(x, [1], (5,), padding=7).tolist() == [7, 1, 2, 3, 7]
    with cldiff.profile() as profile:
        assert cldiff.translate(x, [1], (5,), padding=-8).tolist() == [-8, 1, 2, 3, -8]
    assert profile.builds == 0


def test_translate_past_the_ends_and_of_nothing():
    x = cldiff.tensor([1.0, 2.0], requires_grad=True)
    moved = [cldiff.translate(x, [move], padding=5.0) for move in (10**12, -(10**12))]
    (moved[0] + moved[1]).sum().backward()
    assert [part.tolist() for part in (*moved, x.grad)] == [[5, 5], [5, 5], [0, 0]]
    assert cldiff.translate(cldiff.zeros(0), [1], (2,), padding=3).tolist() == [3, 3]
    assert cldiff.affine_view(cldiff.zeros(0), [[2, 0]], (2,), padding=3).tolist() == [3, 3]
    assert cldiff.translate(x, [1], (0,)).tolist() == []


def test_a_translation_is_a_copy():
    x = cldiff.tensor([1.0, 2.0])
    cldiff.translate(x, [0]).add_(1)
    assert x.tolist() == [1, 2]


def test_scale_takes_the_nearest_element():
    assert cldiff.scale(cldiff.tensor([1, 2]), (6,)).tolist() == [1, 1, 1, 2, 2, 2]
    source = np.arange(49 * 3).reshape(49, 3)
    expected = source[np.arange(21) * 49 // 21][:, np.arange(49) * 3 // 49]
    assert_array_equal(cldiff.scale(cldiff.tensor(source), (21, 49)).numpy(), expected)


def test_affine_view_rounds_down_below_zero():
    x = cldiff.tensor([1.0, 2.0])
    view = cldiff.affine_view(x, [[Fraction(1, 2), -0.5]], (6,), padding=9)
    assert view.tolist() == [9, 1, 1, 2, 2, 9]


def test_views_are_differentiable_twice():
    def views(x):
        moved = cldiff.translate(x, (1, -1), (3, 3), padding=2.0)
        sheared = cldiff.affine_view(x, [[0, 1, 0], [0.5, 1, -1]], (3, 3), padding=1.0)
        return moved * sheared * cldiff.scale(x, (3, 3))

    x = cldiff.tensor(np.linspace(1, 2, 8).reshape(2, 4), requires_grad=True)
    assert gradcheck(views, x)
    assert gradgradcheck(views, x)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: cldiff.translate(x, (1,)), "translate: the offset"),
        (lambda x: cldiff.translate(x, (1, 1), (2,)), "translate: the shape"),
        (lambda x: cldiff.scale(x, (2, -1)), "negative"),
        (lambda x: cldiff.affine_view(x, [[1, 0], [1, 0]], (2, 2)), "of 3 entries"),
        (lambda x: cldiff.affine_view(x, [[2**62, 0], [1, 0]], (3,)), "62 bits"),
    ],
)
def test_mistakes_name_their_cause(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(cldiff.zeros(2, 2))
