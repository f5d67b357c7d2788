"""Public names."""

from cldiff import distributed as distributed
from cldiff.checkpoints import load as load
from cldiff.checkpoints import save as save
