"""How a thread's messages are stored as their changes, and checked when they are read."""
