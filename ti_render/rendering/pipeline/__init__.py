"""The rasterizer's stages, one at a time."""
