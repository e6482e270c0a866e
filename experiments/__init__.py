"""Trying a graph out: `replay/` on a stored thread, and three sweeps over limits.

- `scripted` runs `subjects` through `scenarios`. `needed` finds the least `recursion_limit`.
- `questions` asks a real model, with `question_files`, `scoring`, `reuse` and `question_rows`.
- `stored` judges turns that are already stored.

They share `settings`, `trial`, `agents`, `rows` and `plots`.
"""
