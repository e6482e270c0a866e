"""The `glassloop` command: one module a command."""
