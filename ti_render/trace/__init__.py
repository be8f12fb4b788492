"""The ray tracing engine: BVH, sampling, integrators and their kernels."""
