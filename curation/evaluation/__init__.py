"""Retrieval metrics against one or many positives."""
