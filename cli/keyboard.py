"""What a person types at the terminal while a turn runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prompt_toolkit.input import create_input
from prompt_toolkit.keys import Keys


class Keyboard:
    def __init__(self) -> None:
        self.typed = ""
        """The line so far. If the turn ends first, it is finished at the next prompt."""

    @contextmanager
    def read(self, on_line: Callable[[str], None], on_ctrl_c: Callable[[], None]) -> Iterator[None]:
        """Use it within an event loop. The terminal does not echo meanwhile, so show `typed`."""
        terminal = create_input()

        def take_keys() -> None:
            for press in terminal.read_keys():
                if press.key == Keys.ControlC:
                    on_ctrl_c()
                elif press.key in (Keys.ControlM, Keys.ControlJ):
                    line, self.typed = self.typed.strip(), ""
                    if line:
                        on_line(line)
                elif press.key == Keys.Backspace:
                    self.typed = self.typed[:-1]
                elif press.key == Keys.ControlU:
                    self.typed = ""
                elif press.key == Keys.BracketedPaste or not isinstance(press.key, Keys):
                    self.typed += press.data

        with terminal.raw_mode(), terminal.attach(take_keys):
            yield
