"""The work on one shard, from planned rows to committed files."""
