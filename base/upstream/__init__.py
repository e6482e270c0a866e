"""Every private or beta name of a dependency that we use, behind a name of ours.

This is a package so that optional dependencies load only when they are needed. Each name has a
test that fails clearly when it changes.
"""
