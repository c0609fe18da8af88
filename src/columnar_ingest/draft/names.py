"""The words in a site's names, and plain names made of them."""

import builtins
import keyword
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W_]+")
_IN_FULL = {"cd": "code", "nm": "name", "desc": "description", "dlr": "dealer", "qty": "quantity", "addr": "address"}
_LONGEST = 40


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


@lru_cache(maxsize=16384)
def words(name: str) -> tuple[str, ...]:
    """`dlrZipCd` is dealer, zip and code."""
    return tuple(_IN_FULL.get(word, word) for word in map(str.lower, _BREAK.split(name[:200])) if word)


def joined(name: str) -> str:
    """The same for `per_page`, `perPage` and `perpage`."""
    return "".join(words(name))


def singular(name: str) -> str:
    return re.sub(r"(?<=[^su])s$|(?<=ss|ch|sh)es$", "", re.sub("ies$", "y", name))


def nouns_of(*names: str) -> set[str]:
    """Their words, each in the singular."""
    return {singular(word) for name in names for word in words(name)}


def plural(name: str) -> str:
    if name.endswith(("s", "inventory", "stock", "data", "people", "en")):
        return name
    return re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(?<=ch|sh)$|(?<=x)$", "e", name)) + "s"


def qualified(column: str, entity: str) -> str:
    """The `id` of dealers is `dealer_id` anywhere else."""
    return column if "_" in column or column == "vin" else f"{singular(entity)}_{column}"


def identifier(name: str, fallback: str) -> str:
    """A short name in ASCII that can be an asset's and a variable's."""
    plain = unicodedata.normalize("NFKD", "_".join(words(name))).encode("ascii", "ignore").decode()
    plain = re.sub(r"^[\d_]+", "", re.sub(r"\W", "", plain))
    return _shortened(plain, 24).strip("_") or fallback


def _shortened(name: str, length: int) -> str:
    """Without its first words, which say least."""
    while len(name) > length and (rest := name.partition("_")[2].lstrip("0123456789_")):
        name = rest
    return name[:length]


class Namespace:
    """Gives out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    @classmethod
    def of_python(cls, taken: Iterable[str]) -> "Namespace":
        return cls([*taken, *keyword.kwlist, *dir(builtins), "l"])

    def copy(self) -> "Namespace":
        return Namespace(self._taken)

    def take(self, *wishes: str) -> str:
        """The first wish that is free, or else the first with a number."""
        wishes = tuple(_shortened(wish, _LONGEST) for wish in wishes)
        name, number = next((wish for wish in wishes if wish not in self._taken), wishes[0]), 1
        while name in self._taken:
            number += 1
            name = f"{wishes[0]}_{number}"
        self._taken.add(name)
        return name
