"""Products on NVIDIA's tensor cores: tiles in local memory, and sums across a warp."""
