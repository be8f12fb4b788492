"""Readers of camera calibrations and poses."""
