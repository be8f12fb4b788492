"""Projects calibrated photos onto a mesh's UV map."""
