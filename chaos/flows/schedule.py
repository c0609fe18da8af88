"""Some hours of three shops, with a blow in each, and then clean rounds until the catalogue is right."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from chaos.bucket import Bucket
from chaos.disk import Disk
from chaos.flows.blows import BLOWS, StruckCluster
from chaos.flows.cluster import TURN, Cluster
from chaos.flows.reader import Reader
from chaos.flows.servers import wipe
from chaos.flows.shops import Shop, TableFeed, WooCommerce, XmlFeed
from chaos.flows.silence import SilentCluster
from chaos.trial import Invariant, Trial
from chaos.weather import cut_reads, roll_weather
from columnar_ingest.catalog import Database, Registry
from columnar_ingest.catalog.settings import variable
from columnar_ingest.testing import Origin
from columnar_ingest.testing.servers import Servers


def run_flows(trial: Trial, disk: Disk, servers: Servers, postgres_disk: Disk) -> None:
    with (
        _shops(trial, servers) as (origin, shops, reader),
        _store(trial, disk, on_s3=trial.random("store").random() < 0.2) as env,
        closing(StruckCluster(trial, servers.environment | env, reader, servers, disk, postgres_disk)) as cluster,
    ):
        for turn in range(3):
            roll_weather(origin, trial, turn)
            _turn(trial, cluster, reader, shops, turn)
            reader.audit()
        origin.heal()
        _converge(trial, cluster, reader)


def run_silent(trial: Trial, disk: Disk, servers: Servers) -> None:
    server = trial.random("server").choice(["PostgreSQL", "PostgreSQL", "Redis", "S3"])
    with (
        _shops(trial, servers) as (_, shops, reader),
        _store(trial, disk, on_s3=server == "S3") as env,
        closing(SilentCluster(trial, server, servers.environment | env, reader)) as cluster,
    ):
        cluster.go_silent()
        for shop in shops:
            shop.publish()
        _converge(trial, cluster, reader)


@contextmanager
def _shops(trial: Trial, servers: Servers) -> Iterator[tuple[Origin, list[Shop], Reader]]:
    wipe(servers)
    with Origin(latency=trial.random("latency").choice([0, 0.01, 0.03])) as origin:
        shops = [
            XmlFeed("xml", origin, trial.random("xml")),
            TableFeed("table", origin, trial.random("table")),
            WooCommerce("woo", origin, trial.random("woo")),
        ]
        with Database(servers.database_url) as database:
            registry = Registry(database)
            for shop in shops:
                registry.add_flow(shop.name, merchant=registry.add_merchant(shop.name).name, config=shop.config)
        with closing(Reader(trial, servers.database_url, shops)) as reader:
            yield origin, shops, reader


@contextmanager
def _store(trial: Trial, disk: Disk, *, on_s3: bool) -> Iterator[dict[str, str]]:
    if not on_s3:
        yield {variable("store"): str(disk.store)}
        return
    with Bucket(mirror=trial.folder / "bucket") as bucket:
        cut_reads(bucket, trial)
        trial.landed["schedules of flows on S3"] += 1
        yield bucket.env | {variable("store"): bucket.store}


def _turn(trial: Trial, cluster: StruckCluster, reader: Reader, shops: list[Shop], turn: int) -> None:
    random = trial.random("turn", turn)
    blow, in_a_load, lag = random.choice(BLOWS), random.random() < 0.65, random.random()
    by_hand, changing = (random.choice([None, shop]) for shop in [random.choice(shops)] * 2)
    for shop in shops:
        shop.publish()
    begun, ended = reader.runs()
    expected = cluster.start_round()
    if by_hand:
        cluster.start("flow", "run", by_hand.name)
    if in_a_load and blow != "fill":
        cluster.read_until(reader.loading, TURN, every=0.01)
    elif blow != "fill":
        cluster.read_until(lambda: reader.runs()[0] > begun, TURN, every=0.01)
        time.sleep(lag * 0.2)
    if changing:
        changing.publish()
    cluster.strike(blow, random)
    cluster.read_until(lambda: reader.runs()[1] >= ended + expected, TURN)
    cluster.free_disk()


def _converge(trial: Trial, cluster: Cluster, reader: Reader) -> None:
    """A killed worker's job is taken back within a few heartbeats, and rounds go on meanwhile."""
    trial.story.append("clean rounds")
    healed = time.time()
    cluster.rounds_until(lambda: not reader.stale(healed))
    Invariant.CONVERGES.require(not reader.stale(healed), f"still wrong or stale: {reader.stale(healed)}")
    reader.audit()
    reader.count()
    cluster.require_explained()
