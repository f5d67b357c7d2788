"""The driver: devices, buffers, programs and launches. The only importer of pyopencl."""
