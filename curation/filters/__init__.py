"""Rules that drop a row, each with its own reason."""
