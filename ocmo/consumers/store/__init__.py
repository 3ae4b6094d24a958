"""State on disk, in one SQLite file: joiners' queues, the joiners themselves, and a consumer's notes."""
