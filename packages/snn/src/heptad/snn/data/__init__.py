"""Recordings as people have them, turned into frames on a fixed time grid."""

from heptad.snn.data.encoding import Encoding
from heptad.snn.data.reading import from_arrays, read_samples, read_splits
from heptad.snn.data.samples import Samples

__all__ = ["Encoding", "Samples", "from_arrays", "read_samples", "read_splits"]
