"""Construction, refitting and traversal of the two-level BVH."""
