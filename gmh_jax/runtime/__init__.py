"""The host and its devices: memory, threads, sharding, throughput and process-wide settings."""
