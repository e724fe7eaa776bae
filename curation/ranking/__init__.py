"""Ranking beyond the raw cosine: hubness correction and rerankers."""
