"""Signs, in an envelope, of a next page that the declaration does not know of."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

_LEAD = re.compile(r"next(page)?(cursor|token|url|uri|link|href)?|continuationtoken|has(more|next)(pages?|results)?")


def leads(value: Any, path: str = "", depth: int = 6) -> Iterator[str]:
    """The places outside any list that are named as pointers to a next page are, and hold one."""
    for name in islice(value, 200) if isinstance(value, dict) and depth else ():
        found = value.get(name)
        if found and _LEAD.fullmatch(re.sub("[^a-z]", "", name.lower())) and not is_false(found):
            # An object, such as {"href": null}, points on only if something is in it.
            if not isinstance(found, dict) or any(found.values()):
                yield path + name
        else:
            yield from leads(found, f"{path}{name}.", depth - 1)


def is_false(flag: Any) -> bool:
    return str(flag).lower() in ("false", "0")
