"""`version`: which of PyTorch's back ends this was built for, and that is none."""

import cldiff

__version__ = cldiff.__version__
cuda = hip = rocm = xpu = None
debug = False
