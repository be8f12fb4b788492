"""`Renderer`, `Accumulation`, ray queries and `Pipeline`, built on both engines."""
