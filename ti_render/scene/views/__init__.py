"""Many views of one scene: their cameras, poses and overrides."""
