"""The `glassloop` command. `app` is the entry point, and each command has a module of its name.

They share `options`, `status`, `toolset` and `captured_output`. `recipe` sets up a command's agent,
and `rebuilt` does so again for a replay. `conversation`, `keyboard`, `live` and `pauses` are a turn
at the terminal.
"""
