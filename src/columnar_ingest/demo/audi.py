"""A stand-in that speaks Audi's protocols about generated cars, live or as the HAR capture of a past day.

oems/audi/README.md describes the protocols.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import orjson
import polars as pl

from columnar_ingest.demo.lot import DEALERS, MODELS, Car, Dealer, stock
from columnar_ingest.http import Offset, Request
from columnar_ingest.http.throttle import SCALE_SETTING
from columnar_ingest.paths import parse_path
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.raw.source import Source
from columnar_ingest.testing import Origin, Received, Reply

Json = dict[str, Any]
Question = Request | Received

SETTINGS = {
    "AUDI_SCS_TOKEN": "demo-token-0000",
    "AUDI_PSS_CLIENT_ID": "demo-client-0000",
    "DISTRIBUTED_THROTTLE_TABLE": "",
    SCALE_SETTING: "0",
}
"""The environment in which `audi/us` talks to the stand-in, and to nothing else."""

PSS, ONEGRAPH = "/", "/graphql"
CARLINES, SCS_SEARCH = "/api/v1/structure/carlines/us/en", "/api/v2/search/filter/us/en"

_LARGEST_PAGE = 200
_NOT_NULL_FOR_AUDIS_ONLY = re.compile(r"\bmodel\s*\{[^{}]*\bid\b|exteriorColor\s*\{[^{}]*\bcolorInfo\b")
_TEST_DEALER = {"dealerId": "USAA00000", "name": "Test Dealer", "address": [], "latitude": 0, "longitude": 0}

_PAGE_SIZE = 48


def serve(day: date, *, evening: bool = False) -> Origin:
    """The stand-in for that day, on loopback."""
    return Origin({"*": Audi(stock(day, evening=evening)).guarded})


@dataclass(frozen=True)
class Audi:
    cars: Sequence[Car]

    def guarded(self, request: Received) -> Reply:
        """`answer`, for a request that has the headers which its service insists on."""
        return _refusal(request.path, request.headers) or self.answer(request)

    def answer(self, request: Question) -> Reply:
        services: dict[str, Callable[[Question], Reply]] = {
            PSS: _dealers,
            CARLINES: _carlines,
            ONEGRAPH: self._onegraph,
            SCS_SEARCH: self._scs,
        }
        service = services.get(urlsplit(request.url).path)
        return service(request) if service else Reply({"message": "unknown market"}, 500)

    def _onegraph(self, request: Question) -> Reply:
        query, variables = request.json["query"], request.json["variables"]
        names = dict(re.findall(r"(stockIdentifier|searchParameter):\s*\$(\w+)", query))
        kind, search = variables[names["stockIdentifier"]]["stockCarsType"], variables[names["searchParameter"]]
        codes = [code for criterion in search["criteria"] if criterion["id"] == "dealer" for code in criterion["items"]]
        found = [car for car in self.cars if car.dealer.code in codes and car.used == (kind == "USED")]
        page = found[search["paging"]["offset"] :][: min(search["paging"]["limit"], _LARGEST_PAGE)]
        if _NOT_NULL_FOR_AUDIS_ONLY.search(query) and any(car.model.make != "Audi" for car in page):
            return Reply({"errors": [{"message": "A non-nullable field is null."}], "data": {"stockCarSearch": None}})
        results = {"cars": [{"stockCar": _onegraph_car(car)} for car in page]}
        return Reply({"data": {"stockCarSearch": {"resultNumber": len(found), "results": results}}})

    def _scs(self, request: Question) -> Reply:
        start, size = int(request.params["from"]), int(request.params["size"])
        found = sorted((car for car in self.cars if not car.used), key=lambda car: car.stale_price)
        if size > _LARGEST_PAGE or (start and start >= len(found)):
            return Reply({"message": "from or size is out of range"}, 400)
        return Reply({"totalCount": len(found), "vehicleBasic": list(map(_scs_car, found[start : start + size]))})


def _refusal(path: str, headers: Mapping[str, str]) -> Reply | None:
    if path == ONEGRAPH:
        named = {"apollographql-client-name", "apollographql-client-version"} <= headers.keys()
        return None if named else Reply({"errors": [{"message": "The client headers are missing."}]}, 400)
    header, setting = ("clientid", "AUDI_PSS_CLIENT_ID") if path == PSS else ("token", "AUDI_SCS_TOKEN")
    return None if headers.get(header) == SETTINGS[setting] else Reply({"message": f"wrong {header}"}, 401)


def _dealers(request: Question) -> Reply:
    return Reply({"data": {"dealersByMarket": {"dealers": [*map(_dealer, DEALERS), _TEST_DEALER]}}})


def _carlines(request: Question) -> Reply:
    return Reply({"carlines": {model.code: {"id": model.code, "text": f"Audi {model.name}"} for model in MODELS}})


def _dealer(dealer: Dealer) -> Json:
    return {
        "dealerId": f"USAA{dealer.code}",
        "name": dealer.name,
        "address": ["1 Example Road", f"{dealer.town}, {dealer.state} {dealer.zip_code}"],
        "latitude": dealer.latitude,
        "longitude": dealer.longitude,
        "phone": f"(555) 555-01{dealer.code[-2:]}",
        "url": f"dealer-{dealer.code.lower()}.example",
    }


def _onegraph_car(car: Car) -> Json:
    model, fees = car.model, 499
    prices = {"final": car.price + fees, "dealerDocFees": fees, "sale": car.price}
    prices |= {} if car.used else {"list": car.msrp}
    return {
        "id": f"car-{car.vin}",
        "vin": car.vin,
        "titleText": f"{car.year} {model.make} {model.name}",
        "cartypeText": "U" if car.used else "N",
        "carline": {"id": model.code, "name": f"{model.make} {model.name}"},
        "modelInfo": {"genericModel": {"code": model.code, "text": model.name}, "modelyear": car.year},
        "dealer": {"id": f"USA{car.dealer.code}", "name": car.dealer.name},
        "carPrices": [{"type": kind, "price": {"value": value}} for kind, value in prices.items()],
        "mileage": {"value": {"number": "call us" if car.garbled else car.mileage}},
        "colorInfo": {
            "exteriorColor": {"baseColorInfo": {"text": car.color}},
            "interiorColor": {"baseColorInfo": {"text": "Black"}},
        },
    }


def _scs_car(car: Car) -> Json:
    return {
        "carId": f"car-{car.vin}",
        "vin": car.vin,
        "modelYear": car.year,
        "symbolicCarline": {"code": car.model.code, "description": f"Audi {car.model.name}"},
        "trimline": {"code": car.trim.lower(), "description": car.trim},
        "typedPrices": [{"type": "rate", "amount": 649}, {"type": "retail", "amount": car.stale_price}],
        "dealer": {"id": f"USA{car.dealer.code}", "name": car.dealer.name, "zipCode": car.dealer.zip_code},
    }


def capture(pipeline: Pipeline, day: date, *, short: bool) -> bytes:
    """Every page of every source. On a `short` day, each search of several pages lacks its last."""
    audi, dealers = Audi(stock(day)), pl.DataFrame({"dealer_id": [dealer.code for dealer in DEALERS]})
    moment = datetime.combine(day, time(6), ZoneInfo(pipeline.timezone))
    entries = []
    for source in pipeline.sources:
        for request in source.build_requests(*[dealers] * len(source.after)):
            pages = [_entry(page, reply, moment) for page, reply in _pages(audi, source, request)]
            entries += pages[:-1] if short and len(pages) > 1 else pages
    return orjson.dumps({"log": {"version": "1.2", "entries": entries}})


def _pages(audi: Audi, source: Source, request: Request) -> Iterator[tuple[Request, Reply]]:
    if not isinstance(source.paging, Offset):
        yield request, audi.answer(request)
        return
    paging = replace(source.paging, size=_PAGE_SIZE)
    total = parse_path(str(source.total)).first(audi.answer(paging.first(request)).body)
    for offset in range(0, total or 1, _PAGE_SIZE):
        page = paging.at(request, offset)
        yield page, audi.answer(page)


def _entry(request: Request, reply: Reply, moment: datetime) -> dict[str, Any]:
    sent = {"postData": {"mimeType": "application/json", "text": request.body.decode()}} if request.body else {}
    content = {"mimeType": "application/json", "text": reply.content.decode()}
    return {
        "startedDateTime": moment.isoformat(),
        "request": {"method": request.method, "url": request.url, "headers": [], **sent},
        "response": {"status": reply.status, "headers": [], "content": content},
    }
