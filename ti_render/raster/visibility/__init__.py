"""From triangles to the z-buffer: setup, clipping, binning and coverage."""
