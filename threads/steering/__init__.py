"""Messages and stops for a turn that is under way, from this process or another.

A sender offers a row in the inbox. The process that runs the thread accepts or refuses it, so a
run that nobody steers reads the inbox once, and no race with its end can lose a message.
"""
