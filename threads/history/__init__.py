"""How a thread's messages are stored as their changes, and checked when they are read.

`channel` decides when a whole copy is due, with the help of `copies`. `reducer` adds the changes
up, and `checking` notices when some are missing.
"""
