"""BMW. Its two markets share no API, so each is described in a file of its own."""

from oems.bmw.germany import pipeline as de
from oems.bmw.united_states import pipeline as us

__all__ = ["de", "us"]
