"""Talking to models. `reliable.py` is the gate and the only door: a request in, a clean reply out.

Behind it, `caller.py` finds each chat model's `backend.py`, with a provider's quirks in
`providers/` or `ollama/`. `text/` reads calls and thinking out of text. `scripted.py` is a chat
model for tests.
"""
