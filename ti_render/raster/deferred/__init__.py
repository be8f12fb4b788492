"""From the z-buffer to shaded pixels and hits."""
