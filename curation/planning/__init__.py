"""The first stage of a job: inputs become shards of planned rows."""
