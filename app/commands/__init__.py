"""One module per command line, imported only when that command runs."""
