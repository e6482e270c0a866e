"""`dataclasses.replace` with no call of `__init__`, for the values that each round copies."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # so that mypy checks the names, which the copy does not
    from dataclasses import replace as replace
else:

    def replace(item, /, **changes):
        """For a dataclass with no `__post_init__`, since that is not called."""
        twin = object.__new__(type(item))
        object.__setattr__(twin, "__dict__", item.__dict__ | changes)
        return twin
