"""Views that are given by their strides in a storage."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff import Tensor
from cldiff.checkpoints.strided import Layout, gapless_layout, layout_in_storage
from cldiff.graph.views import AffineRow
from cldiff.ops.arguments import integers, require_tensor
from cldiff.tape.value import mode
from cldiff.tensors.aliasing import Linear, Permute, Reshape
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.live import stop_capture
from cldiff.tensors.viewing import strides_of, view


def offset_of(input: Tensor) -> int:
    """Return how many elements into its storage the tensor starts."""
    if (layout := layout_in_storage(input, input._storage.strides)) is None:
        raise NotImplementedError("storage_offset: this view has no strides in its storage")
    return layout.offset


def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """Return a view of the tensor's storage, by default from the tensor's first element."""
    require_tensor("as_strided", input)
    whole = _widest_alias(input)
    offset = offset_of(input) if storage_offset is None else storage_offset
    layout = Layout(int(offset) - offset_of(whole), integers([size]), integers([stride]))
    try:
        layout.check(whole.numel())
    except ValueError as error:
        raise RuntimeError(f"as_strided: {error}") from None
    own = gapless_layout(whole)
    if not own.steps_alike(strides_of(whole)):
        raise NotImplementedError("as_strided: gradients cannot end at a tensor that has gaps")
    flattening = Permute(tuple(own.order())), Reshape((whole.numel(),))
    return view(
        whole, *flattening, Linear((AffineRow(layout.strides, layout.offset),), layout.shape)
    )


def _widest_alias(input: Tensor) -> Tensor:
    """Return the tensor whose history a view follows, or without a history, all of its storage."""
    if not input._steps:
        return input
    stop_capture("it calls `as_strided` on a view")
    if mode.recording and input.requires_grad:
        unwrap(input)  # This forgets a base that has been given other data.
        return input if input._base is None else input._base
    whole = wrap(input._storage.value.detached(), input._storage.strides)
    whole._storage = input._storage
    return whole
