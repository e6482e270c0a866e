"""Sweeps over limits, and their plots."""
