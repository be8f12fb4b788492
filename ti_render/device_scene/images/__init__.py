"""Textures and radiance mip chains on the device."""
