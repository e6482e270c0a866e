"""Every private or beta name of a dependency that we use, behind a name of ours.

This is a package so that each feature loads only the names that it needs.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from glassloop.base.errors import GlassloopError


class IncompatibleDependency(GlassloopError, ImportError):
    """An installed package lacks a private name that we rely on."""


@contextmanager
def private_names_of(package: str) -> Iterator[None]:
    """Put this around the imports of private names, and a mention of each private method."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        from importlib.metadata import version

        raise IncompatibleDependency(
            f"glassloop relies on a private name that {package} {version(package)} does not "
            f"have: {error}. Install the version in glassloop's constraints.txt, or upgrade "
            "glassloop."
        ) from error
