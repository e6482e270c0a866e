"""What every other folder stands on: errors, sync and async, and private upstream names.

The limits and the meter are here too, since both gates read them: start at meter.py.
"""
