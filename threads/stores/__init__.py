"""The SQLite and Postgres checkpointers.

`opening` picks `sqlite` or `postgres`. Both build on `checkpointer`, whose writes go in
`batches`, and on `upkeep`, which deletes, copies and, with `pruning`, prunes. `scraps` keeps
deleted text out of SQLite's files. `serializer`, with `arrays`, turns values into bytes.
"""
