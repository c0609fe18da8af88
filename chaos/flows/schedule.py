"""Some hours of three shops, with a blow in each, and then clean rounds until the catalogue is right."""

import time
from contextlib import ExitStack, closing

from chaos.disk import Disk
from chaos.flows.cluster import BLOWS, Cluster
from chaos.flows.reader import Reader
from chaos.flows.servers import wipe
from chaos.flows.shops import Shop, TableFeed, WooCommerce, XmlFeed
from chaos.trial import PATIENCE, Invariant, Trial
from chaos.weather import roll_weather
from columnar_ingest.catalog import Database, Registry
from columnar_ingest.testing import Origin
from columnar_ingest.testing.servers import Servers

# The longest wait for a moment to strike, and then for the runs to end. The next turn comes whether or not they have.
_TURN = 3.0


def run_flows(trial: Trial, disk: Disk, servers: Servers) -> None:
    wipe(servers)
    with ExitStack() as stack:
        origin = stack.enter_context(Origin(latency=trial.random("latency").choice([0, 0.01, 0.03])))
        shops = [
            XmlFeed("xml", origin, trial.random("xml")),
            TableFeed("table", origin, trial.random("table")),
            WooCommerce("woo", origin, trial.random("woo")),
        ]
        with Database(servers.database_url) as database:
            registry = Registry(database)
            for shop in shops:
                registry.add_flow(shop.name, merchant=registry.add_merchant(shop.name).name, config=shop.config)
        reader = stack.enter_context(closing(Reader(trial, servers.database_url, shops)))
        cluster = stack.enter_context(closing(Cluster(trial, servers, disk, reader)))
        for turn in range(3):
            roll_weather(origin, trial, turn)
            _turn(trial, cluster, reader, shops, turn)
            reader.audit()
        origin.heal()
        _converge(trial, cluster, reader)
        reader.audit()
        reader.count()
        cluster.require_explained()


def _turn(trial: Trial, cluster: Cluster, reader: Reader, shops: list[Shop], turn: int) -> None:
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
        cluster.read_until(reader.loading, _TURN, every=0.01)
    elif blow != "fill":
        cluster.read_until(lambda: reader.runs()[0] > begun, _TURN, every=0.01)
        time.sleep(lag * 0.2)
    if changing:
        changing.publish()
    cluster.strike(blow, random)
    cluster.read_until(lambda: reader.runs()[1] >= ended + expected, _TURN)
    cluster.free_disk()


def _converge(trial: Trial, cluster: Cluster, reader: Reader) -> None:
    """A killed worker's job is taken back within a few heartbeats, and rounds go on meanwhile."""
    trial.story.append("clean rounds")
    healed = time.time()
    while time.time() < healed + PATIENCE:
        cluster.start_round()
        if cluster.read_until(lambda: not reader.stale(healed), _TURN, every=0.1):
            return
    Invariant.CONVERGES.require(False, f"still wrong or stale: {reader.stale(healed)}")
