"""Readers of interchange formats, each through the library of an extra."""
