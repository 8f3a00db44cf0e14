"""Fit a model's parameters to labelled examples."""
