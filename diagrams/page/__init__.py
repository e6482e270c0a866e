"""A stored thread as one HTML file.

Python chooses what each step shows and words it (`sections`, `rows`); the scripts only lay that
out, and put all text into the page as text nodes.
"""
