"""The table of codecs, and round trips through their real encoders."""

from codecdetect_core.codecs.table import CODECS
from codecdetect_core.codecs.trips import round_trip

__all__ = ["CODECS", "round_trip"]
