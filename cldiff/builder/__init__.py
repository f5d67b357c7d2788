"""The kernel builder: typed terms and statements to OpenCL C. It needs no device."""
