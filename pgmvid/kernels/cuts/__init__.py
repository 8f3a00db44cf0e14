"""Loops for maximum flow, and for building the graphs that moves cut."""
