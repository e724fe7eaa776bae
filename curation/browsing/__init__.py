"""What the gallery's page shows of a dataset: its columns, pairs, copies and rejects."""
