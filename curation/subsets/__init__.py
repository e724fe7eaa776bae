"""Choosing, removing and exporting a dataset's rows."""
