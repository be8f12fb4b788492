"""The ray tracer's kernels and their launches."""
