"""Fit the learned stages and the model's weights to a data set."""
