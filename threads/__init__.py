"""All that is stored: checkpointers, locks, healing, recovery, reading and pruning."""
