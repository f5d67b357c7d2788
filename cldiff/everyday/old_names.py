"""Spellings that PyTorch has replaced, but still takes."""

import typing

from cldiff import as_tensor, testing
from cldiff.nn import init, utils

constant, normal, uniform = init.constant_, init.normal_, init.uniform_
kaiming_normal, kaiming_uniform = init.kaiming_normal_, init.kaiming_uniform_
xavier_normal, xavier_uniform = init.xavier_normal_, init.xavier_uniform_
orthogonal, clip_grad_norm = init.orthogonal_, utils.clip_grad_norm_

Dict, List, Optional, Tuple = dict, list, typing.Optional, tuple


def assert_allclose(
    actual: typing.Any, expected: typing.Any, rtol: float = 1e-4, atol: float = 1e-5
) -> None:
    """Call `assert_close` on anything that makes tensors, whatever their dtypes."""
    pair = as_tensor(actual), as_tensor(expected)
    testing.assert_close(*pair, rtol=rtol, atol=atol, equal_nan=True, check_dtype=False)
