"""What the product's processes are forked with."""

import gc

import httpcore  # noqa: F401

import chaos.lanes  # noqa: F401
import columnar_ingest.assets
import columnar_ingest.store.s3
import columnar_ingest.worker  # noqa: F401

# Otherwise each process goes through, and so copies, all of it in its first collection.
gc.freeze()
