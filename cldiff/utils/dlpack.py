"""Exchanging host data with other libraries."""

from cldiff.ops.making.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
