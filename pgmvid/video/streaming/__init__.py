"""Label a clip of any length in overlapping windows, and resume where a run stopped."""
