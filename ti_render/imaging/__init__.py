"""Image codecs and panorama conversions, in NumPy."""
