"""Output folders: plans, atomic commits and the layout of shards."""
