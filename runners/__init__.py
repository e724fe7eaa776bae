"""Where Beam pipelines run. Knows nothing of images."""
