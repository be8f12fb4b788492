"""Camera models, lens distortion and automatic framing."""
