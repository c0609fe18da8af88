"""`python -m benchmarks [NAME [ARGUMENT]...]`: one benchmark with its own arguments, or all that have a target."""

import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version

WITH_TARGETS = ["refine", "typed_parquet", "fetch", "load", "formats", "startup", "command", "rebuild", "age", "draft"]
AT_SCALE = ["refine_scale", "fetch_scale"]


def main() -> None:
    names, arguments = sys.argv[1:2] or WITH_TARGETS, sys.argv[2:]
    if not set(names) <= {*WITH_TARGETS, *AT_SCALE}:
        sys.exit(f"The benchmarks are {', '.join(WITH_TARGETS + AT_SCALE)}.")
    libraries = ", ".join(f"{name} {version(name)}" for name in ("polars", "duckdb", "dlt", "sqlalchemy"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}")
    for name in names:
        print(f"\n== {name}", flush=True)
        sys.argv[1:] = arguments
        import_module("benchmarks.load.__main__" if name == "load" else f"benchmarks.{name}").main()


if __name__ == "__main__":
    main()
