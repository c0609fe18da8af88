"""Shops' formats: what the records of a feed mean. Reading CSV, XML and JSON is in `syntax`."""

from importlib import import_module
from typing import Any

from columnar_ingest.catalog.formats.base import Format

# Each of these modules lists its `FORMATS`. The first format that recognises a feed reads it.
_MODULES = (
    "wix",
    "squarespace",
    "bigcommerce",
    "magento",
    "prestashop",
    "yandex",
    "heureka",
    "shopify",
    "woocommerce_csv",
    "woocommerce_json",
    "google",
    "vehicles",
)

_DECLARED: list[list[Format[Any]]] = [import_module(f"{__name__}.{name}").FORMATS for name in _MODULES]
NAMES = tuple(one.name for module in _DECLARED for one in module)
FORMATS = [one for module in _DECLARED for one in sorted(module, key=lambda one: one.fallback)]
