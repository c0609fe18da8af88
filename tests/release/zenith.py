"""The generated maker whose days are in `fixtures/store.zip`: its pipeline, and a stand-in for its API."""

import json
import re
from codecs import BOM_UTF8
from datetime import date
from pathlib import Path

import polars as pl

import columnar_ingest as ci
from columnar_ingest.http import QueryKey, RefusedResponseError
from columnar_ingest.testing import Origin, Reply

API = "https://zenith.example"
INVENTORY, RAW_SEARCH = "zenith/us/consolidated/inventory", "zenith/us/raw/site_search"
IMPORTED, FIRST, SECOND, INTERRUPTED = (date(2025, 3, number) for number in range(1, 5))
QUICK = {"retry": ci.Retry(attempts=2, backoff=0.001), "concurrency": 1}


def by_dealer(dealers):
    return [
        ci.Request(f"{API}/search", json={"dealer": dealer, "from": 0}, context={"city": city})
        for dealer, city in dealers.select("dealer_id", "city").sort("dealer_id").rows()
    ]


def by_model(request):
    return [] if "model" in request.json else [request.replace(json=request.json | {"model": one}) for one in "AB"]


def not_in_maintenance(response):
    if b"maintenance" in response.body:
        raise RefusedResponseError("The site is in maintenance.")


dealer_list = ci.Source("locator_dealers", [ci.Request(f"{API}/dealers")], records="dealers.*", **QUICK)
locator = ci.Transform("locator", dealer_list, fields={"dealer_id": "$key", "city": "address.city"})
dealers = ci.Entity("dealers", {"dealer_id": pl.String, "city": pl.String}, key="dealer_id", transforms=[locator])

search = ci.Source(
    "site_search",
    by_dealer,
    after=[locator],
    matches=f"{API}/search",
    paging=ci.Offset("from", size_param="size", size=2),
    records="result.cars",
    total="result.total",
    record_id="stock",
    expect={"status": "OK"},
    validate=not_in_maintenance,
    empty=ci.NoMatch(404),
    cap=6,
    split=by_model,
    auth=QueryKey("api_key", lambda: "generated-key-0123456789"),
    **QUICK,
)
feed = ci.Source(
    "feed_stock", [ci.Request(f"{API}/stock")], paging=ci.LinkHeader(), total=ci.Header("X-Total"), **QUICK
)
site = ci.Transform(
    "site",
    search,
    fields={
        "vin": "vin",
        "stock": "stock",
        "dealer_id": "$request.json.dealer",
        "city": "$request.context.city",
        "model": "model",
        "price": "prices[type=sale].amount",
        "msrp": ci.path("prices[-1].amount").str.replace_all("[$,]", ""),
        "label": "label",
        "km": "km",
        "litres": '["engine.litres"]',
        "used": "used",
        "built": "built",
        "listed_at": "listed",
        "options": "options[*].code",
        "currency": "$envelope.currency",
    },
)
partner = ci.Transform("partner", feed, fields={"vin": "id", "dealer_id": "dealer", "price": "cost"})
inventory = ci.Entity(
    "inventory",
    {
        **dict.fromkeys(("vin", "stock", "dealer_id", "city", "label", "currency"), pl.String),
        **dict.fromkeys(("price", "msrp"), pl.Decimal(20, 2)),
        "model": pl.Enum(["A", "B"]),
        "km": pl.Int64,
        "litres": pl.Float64,
        "used": pl.Boolean,
        "built": pl.Date,
        "listed_at": pl.Datetime("us", "UTC"),
        "options": pl.List(pl.String),
    },
    key=[["vin"], ["dealer_id", "stock"]],
    transforms=[site, partner],
    foreign_keys=[ci.ForeignKey(dealers, on="dealer_id")],
    overlap=ci.Overlap(site, partner, at_least=0.1, by="dealer_id"),
    rules={"price_is_positive": pl.col("price") > 0},
)


def pipeline(timezone="UTC"):
    return ci.Pipeline("zenith", "us", [dealers, inventory], timezone=timezone)


def pipeline_file(folder, timezone="UTC"):
    file = Path(folder, "zenith_pipeline.py")
    file.write_text(f"from tests.release import zenith\n\npipeline = zenith.pipeline({timezone!r})\n")
    return file


# Text in backticks goes on the wire as it stands, so that a reader of JSON meets these spellings.
_SPELLINGS = {
    "price": ["`19990.90`", "20100.00", "`1.99e4`", "`12345678901234567.89`", "`19.999`", "call us", "`-5`", None],
    "label": ["`19.90`", "`1E+2`", "`true`", 'é "ß" \\ 🚗\n', "`123456789012345678901234567890`", "", {"a": 1}],
    "km": ["`12.0`", "12", "`9007199254740993`", "`1.9`", "`-0`", "`9223372036854775808`", " ", True, "`1e3`"],
    "litres": ["`0.1`", "2.5", "`1e-7`", "`3`", "NaN"],
    "used": [True, "false", 1, None],
    "built": ["2024-02-29", "2024-05-01T00:00:00", "01/05/2024"],
    "listed": ["2025-01-02T03:04:05.678901+02:00", "2025-01-02T03:04:05", 1735787045, "2025-01-02T03:04:05Z"],
    "options": [[{"code": "X1"}, {"code": "`2.50`"}, {}], [], None, [{"code": ["deep"]}], "none"],
}
_DEALER_OF = ["d0"] * 7 + ["d2"] * 3 + ["d3"] * 2 + ["d4"] * 7


def _car(number):
    value = {name: spellings[number % len(spellings)] for name, spellings in _SPELLINGS.items()}
    prices = [{"type": "sale", "amount": value.pop("price")}, {"type": "list", "amount": f"${30_000 + number:,}"}]
    names = {"vin": None if number == 8 else f"Z{number}", "stock": f"S|{number}", "dealer": _DEALER_OF[number]}
    return names | {"model": "AB"[number % 2], "prices": prices, "engine.litres": value.pop("litres"), **value}


def _wire(document, **how):
    return re.sub(r'"`([^`]*)`"', r"\1", json.dumps(document, **how)).encode()


class Zenith(Origin):
    """`d1` has no cars, and `d0` and `d4` so many that their searches are split. `later`, the stock has changed."""

    def __init__(self, *, later=True):
        cities = {
            f"d{n}": {"address": {"city": city}} for n, city in enumerate(["Reno", "Waco", "Añasco", "Ada", "Ely"])
        }
        listing = BOM_UTF8 + _wire({"dealers": cities}, ensure_ascii=False, indent=1)
        super().__init__({"/dealers": listing, "/search": self._search, "/stock": self._stock})
        self.cars = [_car(number) for number in range(len(_DEALER_OF))]
        self.stock = [{"id": f"Z{n}", "dealer": _DEALER_OF[n], "cost": 20_000 + n} for n in range(5)]
        self.stock += [{"id": "Z1", "dealer": "d0", "cost": 7}, {"id": "P1", "dealer": "d9", "cost": "`8.50`"}]
        if later:
            self.cars[0]["prices"][0]["amount"] = "`18500`"
            self.cars[9] |= {"vin": "N9", "stock": "N|9"}

    def searches(self):
        """The dealer and model of each search that was asked for."""
        return {(one.json["dealer"], one.json.get("model")) for one in self.requests if one.path == "/search"}

    def _search(self, request):
        asked = request.json
        cars = [
            car for car in self.cars if all(car[name] == asked.get(name, car[name]) for name in ("dealer", "model"))
        ]
        if not cars:
            return Reply({"status": "NOT_FOUND"}, 404)
        page = cars[asked["from"] :][: int(asked.get("size") or request.params["size"])]
        return _wire({"status": "OK", "currency": "USD", "result": {"total": len(cars), "cars": page}})

    def _stock(self, request):
        end = int(request.params.get("after", 0)) + 4
        link = {"Link": f'</stock?after={end}>; rel="next"'} if end < len(self.stock) else {}
        return Reply(_wire(self.stock[end - 4 : end]), headers={"X-Total": str(len(self.stock)), **link})


def capture(file):
    """A browser's capture of the dealers and one search, on the day `IMPORTED`."""
    cars = {"status": "OK", "result": {"total": 2, "cars": [_car(10), _car(11)]}}
    search = {"method": "POST", "url": f"{API}/search", "postData": {"text": '{"dealer":"d3","from":0,"size":2}'}}
    exchanges = [
        ({"method": "GET", "url": f"{API}/dealers"}, {"dealers": {"d3": {"address": {"city": "Ada"}}}}),
        ({"method": "GET", "url": f"{API}/stock"}, [{"id": "Z10", "dealer": "d3", "cost": 19_900}]),
        ({"method": "GET", "url": f"{API}/banner"}, {}),
        (search, cars),
    ]
    entries = [
        {
            "startedDateTime": f"{IMPORTED}T12:00:00Z",
            "request": request,
            "response": {"status": 200, "content": {"mimeType": "application/json", "text": _wire(body).decode()}},
        }
        for request, body in exchanges
    ]
    Path(file).write_text(json.dumps({"log": {"entries": entries}}))
    return file


def tiers(store, day):
    """A day's transformed and consolidated rows, and what was rejected or in dispute."""
    keys = ["transformed/locator_dealers", "transformed/site_inventory", "transformed/partner_inventory"]
    keys += ["consolidated/dealers", "consolidated/inventory"]
    frames = {key.replace("/", "-"): store.scan(f"zenith/us/{key}", day).drop("day") for key in keys}
    frames["verdicts"] = store.partitions("zenith", day).select("asset", "rows", "verdict")
    frames["rejects"] = store.rejects("zenith", day).select("asset", "entity_id", "kind", "field", "text")
    frames["discrepancies"] = store.discrepancies("zenith", day).drop("day")
    frames["checks"] = store.checks("zenith", day).select("asset", "name", "passed", "severity")
    return {name: frame.collect() for name, frame in frames.items()}


def readings(store):
    """What `Store` makes of all the days."""
    diff = store.diff(INVENTORY, FIRST, SECOND)
    tables = ("partitions", "checks", "attempts", "rejects", "discrepancies")
    frames = {name: getattr(store, name)("zenith") for name in tables}
    frames |= {name: getattr(diff, name) for name in ("added", "removed", "changed")}
    frames["history"] = store.history(INVENTORY)
    return {name: frame.collect() for name, frame in frames.items()}


def landed(store, day):
    """A day's searches, as they were answered and as they were tried."""
    return {"raw": store.scan(RAW_SEARCH, day).collect(), "attempts": store.attempts(RAW_SEARCH, day).collect()}
