"""Tools around training."""

from cldiff.utils import data

__all__ = ["data"]
