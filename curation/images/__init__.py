"""Decoding images as a browser shows them, and preparing copies to store."""
