"""Readers of Gaussian splat files."""
