"""Vector graphics: hidden-line drawings and filled polygons. NumPy only, in float64."""
