"""The path, light and Whitted integrators."""
