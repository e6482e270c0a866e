"""Which `max_steps` is enough for the tasks of tasks.py? A scored sweep, with reused replies.

python benchmarks/task_sweep.py --model smollm3-3b --tools shop office --plot sweep.png
"""

import argparse

import task_tools
from task_list import TASKS, has_the_facts
from tasks import model_named

from glassloop import sweep_questions

TOOLSETS = ("shop", "office", "travel", "notes", "home", "billing")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="the name of an Ollama model")
    parser.add_argument("--tools", nargs="+", choices=TOOLSETS, default=TOOLSETS)
    parser.add_argument("--max-steps", default="1..4")
    parser.add_argument("--threads", type=int, help="CPU threads for the model")
    parser.add_argument("--plot", metavar="FILE")
    options = parser.parse_args()
    model = model_named(options.model, options.threads)
    rows, *others = [
        sweep_questions(
            model,
            list(tools),
            [(task.question, task.facts) for task in TASKS if task.tools is tools],
            max_steps=options.max_steps,
            score=has_the_facts,
            reuse_replies=True,
        )
        for tools in (getattr(task_tools, name.upper()) for name in options.tools)
    ]
    rows += [row for other in others for row in other]
    print(*rows.tables(), *rows.notes(), sep="\n\n")
    if options.plot:
        rows.plot(options.plot)


if __name__ == "__main__":
    main()
