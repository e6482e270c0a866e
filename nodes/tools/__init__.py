"""The call gate: every tool call passes here, and comes back with one result.

node.py runs the calls that gate.py lets through. decisions.py has a person's part in that, and
sharing.py that of further tools nodes. errors.py, outputs.py and handoffs.py deal with what a tool
gives back. The rest turns functions into tools, and reads their arguments.
"""
