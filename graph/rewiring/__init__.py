"""All that only a rewired graph needs: its passes, and what stands around the user's own parts."""
