"""Keeping a dataset sound: checks and takedowns."""
