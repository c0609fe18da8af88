"""Stores to analyse: frames written directly, and five days of the small maker in which a lot goes wrong."""

from datetime import date
from functools import cache

import polars as pl

from chaos.daily.stages import run_day
from columnar_ingest.pipeline.tiers import Tier
from columnar_ingest.store.footer import Footer, TierDetails
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import faults
from columnar_ingest.verdict import Verdict
from tests.acme import Acme, pipeline

D1, D2, D3, D4, D5 = (date(2026, 3, number) for number in range(1, 6))
HOSTILE = '<img src=x onerror="document.title=1"></table>[bold]\x1b[2J{{7*7}}'


def put(store, key, day, frame=None, verdict="complete", details=(), **footer):
    frame = pl.DataFrame({"n": [1]} if frame is None else frame)
    Tier(frame.lazy(), Footer(Verdict(verdict), details=TierDetails(**dict(details)), **footer)).write(
        Partitions(store), key, day
    )


def listed(vin, dealer, price):
    return {"vin": vin, "dealer": {"id": dealer}, "price": {"total": price}, "km": 2}


def sell(acme, *vins):
    acme.graph = [car for car in acme.graph if car["id"] not in vins]
    acme.scs = [car for car in acme.scs if car["vin"] not in vins]


def story(tmp_path_factory):
    """The path of a store that tests only read. The third day is short, and the fourth was never run."""
    return _story(tmp_path_factory.getbasetemp() / "story")


@cache
def _story(store):
    with Acme() as acme:
        graph, scs = {car["id"]: car for car in acme.graph}, {car["vin"]: car for car in acme.scs}
        scs["V1"]["price"]["total"] = 95
        acme.scs += [listed("S0", "d0", 50), listed("S1", "d1", 51), listed("S2", "d1", 52)]
        run_day(pipeline, store, D1, origin=acme.url)

        sell(acme, "V9")
        acme.graph.remove(graph["V1"])
        graph["V2"]["msrp"] = scs["V2"]["price"]["total"] = 90
        graph["V3"]["msrp"], graph["V5"]["km"] = "call us", 99
        graph["V6"]["dealer"] = HOSTILE
        acme.graph += [{"id": "N1", "dealer": "d0", "msrp": 70}, {"id": "V4", "msrp": 99}]
        run_day(pipeline, store, D2, origin=acme.url)

        sell(acme, "S0", "S2")
        acme.graph.append(graph["V1"])
        acme.inject(faults.status(500), path="/search", when=lambda asked: asked.params["dealer"] == "d1", times=None)
        run_day(pipeline, store, D3, origin=acme.url)

        acme.heal()
        graph["V2"]["msrp"] = 80
        run_day(pipeline, store, D5, origin=acme.url)
    return store
