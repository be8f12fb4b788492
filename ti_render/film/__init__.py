"""Turns radiance and hits into the arrays of a frame: accumulation, tone mapping and AOVs."""
