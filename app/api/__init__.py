"""The Python API. Each function is the command of the same name, and its options are the flags."""
