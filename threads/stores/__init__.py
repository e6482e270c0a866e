"""The SQLite and Postgres checkpointers, and their upkeep."""
