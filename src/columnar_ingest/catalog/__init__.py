"""Merchants' catalogues into PostgreSQL."""

from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.flow import Flow, FlowResult
from columnar_ingest.catalog.registry import DataFlow, DataFlowTimeline, Merchant, Registry
from columnar_ingest.catalog.settings import Settings

__all__ = ["DataFlow", "DataFlowTimeline", "Database", "Flow", "FlowResult", "Merchant", "Registry", "Settings"]
