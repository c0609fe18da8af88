"""Merchants' catalogues into PostgreSQL."""

from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.flow import Flow
from columnar_ingest.catalog.records import DataFlow, DataFlowTimeline, Merchant
from columnar_ingest.catalog.registry import Registry
from columnar_ingest.catalog.result import FlowResult
from columnar_ingest.catalog.settings import Settings

__all__ = ["DataFlow", "DataFlowTimeline", "Database", "Flow", "FlowResult", "Merchant", "Registry", "Settings"]
