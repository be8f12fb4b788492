"""AOVs that are computed from either engine's hits."""
