"""Spellings that PyTorch has replaced, but still takes."""

import typing

from cldiff.nn import init, utils

constant, normal, uniform = init.constant_, init.normal_, init.uniform_
kaiming_normal, kaiming_uniform = init.kaiming_normal_, init.kaiming_uniform_
xavier_normal, xavier_uniform = init.xavier_normal_, init.xavier_uniform_
orthogonal, clip_grad_norm = init.orthogonal_, utils.clip_grad_norm_

Dict, List, Optional, Tuple = dict, list, typing.Optional, tuple
