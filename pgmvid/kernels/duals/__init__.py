"""Loops of dual decomposition: passes that raise a lower bound, and cutting out parts."""
