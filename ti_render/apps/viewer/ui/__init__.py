"""The overlay's panels and widgets."""
