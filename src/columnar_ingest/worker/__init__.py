"""The hourly sync as a SAQ worker: `columnar-ingest worker`, or `saq columnar_ingest.worker.settings`."""

from columnar_ingest.worker.jobs import enqueue_flow, run_product_flow_job, update_products_hourly
from columnar_ingest.worker.locks import RedisLock
from columnar_ingest.worker.process import settings

__all__ = ["RedisLock", "enqueue_flow", "run_product_flow_job", "settings", "update_products_hourly"]
