"""A partition as it was when its footer was read, with the side tables that belong to it."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from columnar_ingest.errors import StoreError
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.scan import each

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Version:
    key: str
    day: date
    footer: Footer

    def table(self, name: str) -> str:
        return layout.table_path(self.key, self.day, self.footer.fingerprint, name)


def versions(partitions: Partitions, places: Iterable[tuple[str, date]], *, lenient: bool = False) -> list[Version]:
    """Those of the keys and days that are stored. If `lenient`, a file that cannot be read is only warned of."""

    def read(place: tuple[str, date]) -> Footer | None:
        try:
            return partitions.footer(*place)
        except StoreError as error:
            if not lenient:
                raise
            log.warning("Left out: %s", error)
            return None

    places = list(places)
    return [Version(*place, footer) for place, footer in zip(places, each(read, places), strict=True) if footer]


def tables(found: Iterable[Version], name: str) -> dict[str, date]:
    return {version.table(name): version.day for version in found}
