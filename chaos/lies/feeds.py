"""Shops that are synced three times each: as they are, while they lie, and as they are again."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from random import Random
from typing import Any

from chaos.flows.shops import BulkFeed, JsonFeed, PlainFeed, Shop, WooCommerce, XmlFeed
from chaos.trial import Invariant, Trial, difference
from columnar_ingest.catalog import Database, Flow, FlowResult, Registry, Settings
from columnar_ingest.errors import IngestError
from columnar_ingest.testing import Origin, Reply

Lie = Callable[[Reply, Random], Reply]

_SHOPS = 4
_ERRORS = [
    "<html><body><h1>500 Internal Server Error</h1></body></html>\n",
    "<br />\n<b>Fatal error</b>:  Allowed memory size of 134217728 bytes exhausted in <b>/www/feed.php</b><br />\n",
    "PHP Fatal error:  Maximum execution time of 30 seconds exceeded in /www/feed.php on line 88\n",
    'Traceback (most recent call last):\n  File "feed.py", line 9, in rows\nTimeoutError: timed out\n',
    "java.lang.OutOfMemoryError: Java heap space\n\tat shop.Feed.write(Feed.java:41)\n",
    "Internal Server Error",
    '{"error": {"code": 500, "message": "Internal error"}}\n',
]
_NEXT = {"link": '</feed?page=2>; rel="next"'}


def _ends_in_error(reply: Reply, random: Random) -> Reply:
    lines = reply.content.decode().splitlines(keepends=True)
    return Reply("".join([*lines[: random.randint(2, len(lines) - 1)], random.choice(_ERRORS)]).encode())


def _one_page(reply: Reply, random: Random) -> Reply:
    products = reply.body["products"]
    in_headers = [_NEXT, {"x-total-count": str(len(products))}, {"x-total-pages": "2"}]
    in_body: list[Any] = [{"next": "/feed?page=2"}, {"has_more": True}, {"total": len(products)}, {"total_pages": 2}]
    page = {"products": products[:-1]}
    return random.choice(
        [*(Reply(page, headers=sign) for sign in in_headers), *(Reply(page | sign) for sign in in_body)]
    )


def _ends_early(reply: Reply, random: Random) -> Reply:
    """WooCommerce's list of products has only its first page, with a total to match, and says that more follow."""
    if not (reply.body and reply.body[0]["type"] == "variable"):
        return reply
    sign = random.choice([_NEXT, {"x-wp-totalpages": "2"}])
    return replace(reply, headers={**reply.headers, "x-wp-total": str(len(reply.body)), **sign})


def _no_ids(reply: Reply, random: Random) -> Reply:
    """Of some SKUs, and of their products, in XML, delimited text or JSON."""
    some = random.choice([r"1", r"[1-5]", r"\d+"])
    spelt = rf'(?<=id>){some}(0\d)?(?=<)|(?m:^){some}(?=,)|(?<=,){some}0\d(?=,\d+,size)|(?<="id":"){some}(0\d)?(?=")'
    return Reply(re.sub(spelt, "", reply.content.decode()).encode())


def _renamed(reply: Reply, random: Random) -> Reply:
    renaming = {"g:id>": "g:ident>", '"id":': '"ident":'}
    return Reply(re.sub("|".join(renaming), lambda key: renaming[key[0]], reply.content.decode()).encode())


def _loses_stock(reply: Reply, random: Random) -> Reply:
    return Reply({"products": reply.body["products"][:1], "total": 1})


def _capped(reply: Reply, random: Random) -> Reply:
    """A product has gained a hundred variants in front. Only those are listed, though all sizes are."""
    first, *others = json.loads(reply.content)["products"]
    new = [{"id": f"9{number:03}0", "option1": f"{number} cm", "price": "9"} for number in range(100)]
    first["options"][0]["values"] += [variant["option1"] for variant in new]
    return Reply({"products": [first | {"variants": new}, *others]})


_LIES: dict[str, tuple[Lie, list[type[Shop]]]] = {
    "an end in the server's error": (_ends_in_error, [PlainFeed, PlainFeed, BulkFeed, XmlFeed]),
    "one page that says so": (_one_page, [JsonFeed]),
    "a list that ends early": (_ends_early, [WooCommerce]),
    "ids that go missing": (_no_ids, [PlainFeed, XmlFeed, JsonFeed]),
    "a key that is renamed": (_renamed, [XmlFeed, JsonFeed]),
    "most of the stock lost": (_loses_stock, [JsonFeed]),
    "capped variants": (_capped, [JsonFeed]),
}


def run_feeds(trial: Trial, database_url: str) -> None:
    with Database(database_url) as database:
        for number, name in enumerate(trial.random("feeds").sample(list(_LIES), _SHOPS)):
            with Origin() as origin:
                _three_syncs(trial, database, origin, f"shop{number}", name)


def _three_syncs(trial: Trial, database: Database, origin: Origin, flow: str, name: str) -> None:
    random, registry, (lie, kinds) = trial.random(name), Registry(database), _LIES[name]
    shop = random.choice(kinds)(flow, origin, random)
    # Only the archive guard stands against a loss that the total agrees with.
    guard = {"max_archive_fraction": 0.5, "min_archive_count": 0} if lie is _loses_stock else {}
    registry.add_flow(flow, merchant=registry.add_merchant(flow).name, config=shop.config | guard)
    settings = Settings(store=str(trial.folder / "store"))

    def sync() -> tuple[FlowResult, set[Any]]:
        result = asyncio.run(Flow(registry.flow(flow), database, lock=lambda _: nullcontext(), settings=settings).run())
        trial.story.append(f"  {result.status}: {result} {result.reasons}")
        Invariant.EXPLAINED.require(isinstance(result.error, IngestError | None), repr(result.error))
        [row] = database.query("SELECT live FROM public.seen WHERE name = %s", [flow])
        return result, set(map(tuple, row["live"] or ()))

    def sync_honestly() -> set[Any]:
        result, live = sync()
        Invariant.TRUSTED.require((result.status, result.completeness) == ("completed", "complete"), str(result))
        Invariant.TRUTH.require(live == shop.editions[-1].rows, difference(live, shop.editions[-1].rows))
        trial.landed["honest feeds"] += 1
        return live

    trial.story.append(f"{type(shop).__name__} with {name}")
    before = sync_honestly()
    shop.publish(changed=not guard)
    truth = shop.editions[-1]
    origin.inject(lambda _, reply: lie(reply, trial.random(name, "told")), times=None)
    result, live = sync()
    lost = [sku for sku in {row[2] for row in before} - {row[2] for row in live} if truth.has(sku)]
    Invariant.ARCHIVE.require(not lost, f"{name}: SKUs {sorted(lost)} are archived")
    if (result.status, result.completeness, result.counts.rejected) == (
        "completed",
        "complete",
        0,
    ) and lie is not _capped:
        Invariant.TRUTH.require(live == truth.rows, f"{name}: complete, with {difference(live, truth.rows)}")
    trial.landed[f"lies in a feed: {name}"] += 1
    origin.heal()
    shop.publish(changed=False)
    sync_honestly()
