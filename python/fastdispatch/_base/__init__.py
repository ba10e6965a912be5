"""Keys, tags and backends, and the helpers that need no op."""
