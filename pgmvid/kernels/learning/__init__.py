"""Loops for gradients."""
