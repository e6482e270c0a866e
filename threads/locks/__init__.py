"""One run at a time on a thread, within a process and among processes."""
