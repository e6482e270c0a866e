"""The benchmark's tasks, by kind. The last third of a kind is held out of prompt tuning."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from task_tools import BILLING, HOME, NOTES, OFFICE, SHOP, TRAVEL

# Each row has the tools, the question, the facts of the answer, and the calls that lead to it.
KINDS = {
    "one call": [
        (TRAVEL, "What is the weather like in Lisbon?", ["23"], "get_weather:lisbon"),
        (TRAVEL, "How many yen do I get for 25 dollars?", ["3,?500"], "convert_dollars:JPY"),
        (OFFICE, "Which team does Mira work in?", ["Billing"], "find_employee:mira"),
        (NOTES, "What is the wifi password? It is in wifi.txt.", ["otter-942"],
         "read_file:wifi.txt"),
        (SHOP, "How much does the lamp cost?", ["58"], "product_info:lamp"),
        (OFFICE, "Book the room Birch at 15 and give me the confirmation number.", ["5015"],
         "book_room:birch"),
    ],
    "several": [
        (TRAVEL, "What is the temperature in Oslo, and in Cairo?", ["-7", "36"],
         "get_weather:oslo get_weather:cairo"),
        (TRAVEL, "When is the next train to Porto, and what is 50 dollars in euros?",
         ["0?9:42", "40"], "next_train:porto convert_dollars:EUR"),
        (SHOP, "Tell me the prices of the kettle, the lamp and the blanket.", ["34", "58", "46"],
         "product_info:kettle product_info:lamp product_info:blanket"),
        (NOTES, "What does todo.md say, and what is 127 times 43?", ["plumber", "5,?461"],
         "read_file:todo.md multiply:127"),
        (OFFICE, "Which teams are Tomas and Ingrid in?", ["Platform", "Research"],
         "find_employee:tomas find_employee:ingrid"),
        (SHOP, "Where is the parcel TRK-53, and how many kettles are in stock?", ["Ghent", "12"],
         "track_parcel:TRK-53 product_info:kettle"),
    ],
    "chain": [
        (OFFICE, "How many days off does Mira have left?", ["11"],
         "find_employee:mira days_off_left:E-417"),
        (SHOP, "Where is the parcel of order A-1001 right now?", ["Leipzig"],
         "get_order:A-1001 track_parcel:TRK-88"),
        (OFFICE, "What is the weather in the city where Ingrid works?", ["29|thunderstorms"],
         "find_employee:ingrid get_weather:hanoi"),
        (NOTES, "Read index.txt and follow it to find the door code.", ["7351"],
         "read_file:index.txt read_file:vault.txt"),
        (SHOP, "What is the price of the product in order A-1002?", ["58"],
         "get_order:A-1002 product_info:lamp"),
        (OFFICE, "Which team is Mira's manager in?", ["Platform"],
         "find_employee:mira find_employee:tomas"),
    ],
    "tool error": [
        (SHOP, "Which product is in order 1002?", ["lamp"], "get_order:A-1002 ?get_order:1002"),
        (NOTES, "What is on my to-do list? I think the file is todo.txt.", ["plumber"],
         "?read_file:todo.txt read_file:todo.md"),
        (TRAVEL, "When does the next train to Sintra leave? A bus will do if there is none.",
         ["11:37"], "?next_train:sintra next_bus:sintra"),
        (OFFICE, "Book Cedar at 10, or any free room. What is the confirmation number?", ["5010"],
         "?book_room:cedar book_room:maple|birch"),
        (NOTES, "Read the file wifi.md and tell me the password.", ["otter-942"],
         "?read_file:wifi.md read_file:wifi.txt"),
        (SHOP, "What is the tracking code of order 1001?", ["TRK-88"],
         "get_order:A-1001 ?get_order:1001"),
    ],
    "no tool": [
        (TRAVEL, "What is the capital of France?", ["Paris"], ""),
        (SHOP, "Hello! My name is Priya. Please greet me by name.", ["Priya"], ""),
        (OFFICE, "What is the opposite of the word 'hot'?", ["cold"], ""),
        (NOTES, "Who wrote Romeo and Juliet?", ["Shakespeare"], ""),
        (TRAVEL, "Which planet is known as the red planet?", ["Mars"], ""),
        (SHOP, "How do you say 'thank you' in Spanish?", ["gracias"], ""),
    ],
    "read only": [
        (BILLING, "Which plan is Noor on?", ["Silver"], "find_customer:noor"),
        (BILLING, "Has invoice N-31 been paid?", ["overdue|not"], "get_invoice:N-31"),
        (BILLING, "What is Felix's email address?", ["felix@example.com"], "find_customer:felix"),
        (BILLING, "How much is Felix's latest invoice?", ["75"],
         "find_customer:felix get_invoice:N-47"),
        (HOME, "How warm is it in the bedroom?", ["16"], "room_status:bedroom"),
        (HOME, "Is the light on in the kitchen?", ["yes|is (currently )?on"],
         "room_status:kitchen"),
        (BILLING, "When was invoice N-31 due?", ["March|03"], "get_invoice:N-31"),
        (BILLING, "How much is Noor's latest invoice?", ["120"],
         "find_customer:noor get_invoice:N-31"),
        (HOME, "What is the temperature in the study?", ["27"], "room_status:study"),
    ],
    "one write": [
        (BILLING, "Refund invoice N-47 and tell me the refund's number.", ["R-947"],
         "?get_invoice:N-47 refund_invoice:N-47"),
        (HOME, "Warm the bedroom up to twenty degrees.", ["20|twenty"],
         "?room_status:bedroom set_heating:bedroom"),
        (HOME, "Switch off the light in the kitchen.", ["off"],
         "?room_status:kitchen switch_light:kitchen"),
    ],
}  # fmt: skip

_MARKUP = re.compile(r"</?tool_call>|\"arguments\"\s*:")


@dataclass(frozen=True)
class Task:
    name: str
    kind: str
    held_out: bool
    tools: Sequence[Callable]
    question: str
    facts: Sequence[str]
    """Patterns that the answer must hold, each as a whole word or number."""
    route: str
    """Calls, each as `tool:pattern of an argument`. One after a `?` is fair to try, not needed."""

    def is_solved(self, answer: str, calls: int) -> bool:
        """The facts are there, no markup is, and tools were used only if they were needed."""
        if _MARKUP.search(answer) or bool(calls) == (self.kind == "no tool"):
            return False
        return has_the_facts(answer, self.facts)

    def needless(self, calls: Sequence[Mapping]) -> list[Mapping]:
        """The calls that are off the route: another tool, another argument, or a second time."""
        steps, extra = self.route.split(), []
        for call in calls:
            if step := next((step for step in steps if _is_step(call, step)), None):
                steps.remove(step)
            else:
                extra.append(call)
        return extra

    def skips_a_tool(self, calls: Sequence[Mapping]) -> bool:
        needed = {step.partition(":")[0] for step in self.route.split() if step[0] != "?"}
        return not needed <= {call["name"] for call in calls}


def has_the_facts(answer: str, facts: Sequence[str]) -> bool:
    return all(re.search(rf"(?<!\w)(?:{fact})(?!\w)", answer, re.I) for fact in facts)


def _is_step(call: Mapping, step: str) -> bool:
    name, _, argument = step.removeprefix("?").partition(":")
    values = map(str, call["args"].values())
    return call["name"] == name and any(re.match(argument, value, re.I) for value in values)


TASKS = [
    Task(f"{kind.replace(' ', '-')}-{number}", kind, number > len(rows) * 2 / 3, *row)
    for kind, rows in KINDS.items()
    for number, row in enumerate(rows, 1)
]
