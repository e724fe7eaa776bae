"""A polite, guarded HTTP downloader."""
