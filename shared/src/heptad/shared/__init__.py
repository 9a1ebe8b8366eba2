"""What Heptad's domain packages have in common.

The two errors are for everyone. The modules serve the domain packages.
"""

from heptad.shared.errors import ComputationError, InputError

__all__ = ["ComputationError", "InputError"]
