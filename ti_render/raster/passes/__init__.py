"""The rasterizer's kernels and their launches."""
