"""Less common functions of `nn.utils` and `nn.utils.rnn`."""

from __future__ import annotations

from typing import Any

from cldiff import Tensor, nn
from cldiff.nn.utils.rnn import PackedSequence, pad_packed_sequence


def skip_init(module_cls: type[nn.Module], *arguments: Any, **keywords: Any) -> nn.Module:
    """Return a new module. Initial values that are replaced before any use are never computed."""
    return module_cls(*arguments, **keywords)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """Undo `pad_sequence`."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)].clone() for row, length in zip(rows, lengths, strict=True)]


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undo `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
