"""A scene's lights in world space, shadow frusta and IBL prefiltering, on the host."""
