"""Draws Gaussian splats over either engine's finished frame."""
