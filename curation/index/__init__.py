"""Nearest-neighbour indices: building, tuning, storing and searching them."""
