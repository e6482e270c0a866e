"""What both gates and every other folder stand on.

- Spending: `meter` counts a run, against the `limits` of a turn and a shared `budget`. `counter`,
  `usage`, `spending`, `tally`, `repeats`, `notices` and `limits_in_config` are its parts.
- Messages: `messages` pairs calls with results, `failures` words a result that is not the tool's
  own, `fates` reads it back, and `metadata_keys` and `recorded` name what is stored.
- Waiting: `io` writes logic once for sync and async; `deadline`, `alarm`, `workers`, `sockets`
  and `shared_loop` let a run go on without a call that hangs.
- `errors`, `secrets`, `schemas`, `functions`, `frozen`, `text` and `text_files` are small helpers,
  `branches` finds a nested graph's memory after a fork, `stand_in` is where an experiment steps
  in, and `upstream/` has our dependencies' private names.
"""
