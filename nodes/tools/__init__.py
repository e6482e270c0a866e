"""The call gate: every tool call passes here, and comes back with one result."""
