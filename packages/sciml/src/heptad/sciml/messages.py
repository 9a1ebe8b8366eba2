"""Naming a file in the errors of code that was given only its content."""

from collections.abc import Iterator
from contextlib import contextmanager

from heptad.shared import ComputationError, InputError


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Make an error within the block begin with `subject`."""
    try:
        yield
    except (InputError, ComputationError) as error:
        kind = InputError if isinstance(error, InputError) else ComputationError
        raise kind(f"{subject}: {str(error).removeprefix(f'{subject}: ')}") from None
