"""Readers that turn users' inputs into planned rows."""
