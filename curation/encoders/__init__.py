"""open_clip models behind one small interface."""
