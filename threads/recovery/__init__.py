"""What a run does with its thread: hold it, note its progress, and heal it after a crash."""
