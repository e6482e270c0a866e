"""Talking to models. `caller.ModelCaller` is the seam: a request in, a clean reply out."""
