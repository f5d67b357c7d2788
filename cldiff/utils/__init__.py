"""Tools around training."""

from cldiff.utils import data as data
