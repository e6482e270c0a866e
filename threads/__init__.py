"""All that is stored. `threads` is the public `Threads`.

`stores/` has the checkpointers, and `history/` the form in which they keep messages. A run takes
its turn by `locks/`, heals its thread in `recovery/`, and gets messages and stops by `steering/`.
`reading/` reads a stored run back.
"""
