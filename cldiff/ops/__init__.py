"""PyTorch's operations, one family a folder. Each is written once, as function and as method."""

from cldiff.ops import tensor as tensor  # Defining the class is what lets operations return one.
