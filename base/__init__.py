"""What every other folder stands on: errors, sync and async, and private upstream names."""
