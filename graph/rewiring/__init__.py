"""All that only a rewired graph needs."""
