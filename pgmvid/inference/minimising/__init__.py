"""The `map` method: the best labels that a graph allows, and a proof where one can be found."""
