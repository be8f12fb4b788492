"""Turntables, animations and video encoders."""
