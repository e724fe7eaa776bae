"""One thin Beam pipeline per job: plan shards, map a curation function, commit."""
