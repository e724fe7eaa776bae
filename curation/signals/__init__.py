"""Signals and joins: what adds columns to a dataset."""
