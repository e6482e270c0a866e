"""Reading what a model wrote: its thinking, its answer, and calls in any dialect."""
