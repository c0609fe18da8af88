"""A stand-in for GM's four sites, with the quirks that oems/gm/README.md lists. Its cars are generated."""

import math
from collections import Counter

from columnar_ingest.testing import Origin, Reply

MAKE_CODES = {"chevrolet": "001", "buick": "004", "cadillac": "006", "gmc": "012"}
SEARCH, FACETS, LOCATOR = "*/vehicles/search", "*/vehicles/facets", "/bypass/pcf/quantum-dealer-locator/v1/getDealers"
NOT_FOUND = Reply({"status": "error", "errorDetails": {"key": "inventory.notFound"}}, 404)


def dealer(bac, name, latitude=45.5, longitude=-122.4, postal_code="970301234"):
    place = {"latitude": latitude, "longitude": longitude}
    return {"bac": bac, "dealerName": name, "address": {"postalCode": postal_code}, "geolocation": place}


def car(vin, model, year, dealer_name="Example Motors", postal_code="97030"):
    prices = {"msrp": 41_000, "dealerFeaturedPrice": 39_995.5, "baseDealerFeaturedPrice": 39_500, "netPrice": 32_000}
    return {
        "id": vin,
        "year": str(year),
        "model": model,
        "variant": {"name": "LT"},
        "baseExteriorColor": "Blue",
        "mileage": 4,
        "dealer": dealer_name and {"name": dealer_name, "postalCode": postal_code},
        "stockDetails": {"condition": "NEW", "stockNumber": "T1"},
        "pricing": {"cash": {name: {"value": value} for name, value in prices.items()}},
    }


def miles(here, there):
    (lat, lon), (other_lat, other_lon) = (map(math.radians, place) for place in (here, there))
    chord = math.sin((other_lat - lat) / 2) ** 2
    chord += math.cos(lat) * math.cos(other_lat) * math.sin((other_lon - lon) / 2) ** 2
    return 2 * 3958.8 * math.asin(math.sqrt(chord))


class GM(Origin):
    """`cars` and `dealers` are lists by brand, in lower case."""

    def __init__(self, cars=None, dealers=None):
        super().__init__({SEARCH: self.search, FACETS: self.facets, LOCATOR: self.locate})
        self.cars, self.dealers, self._found = cars or {}, dealers or {}, {}

    def locate(self, request):
        brand, asked = request.host.split(".")[1], request.params
        if request.headers.get("clientapplicationid") != "quantum" or asked["makeCodes"] != MAKE_CODES[brand]:
            return Reply({"status": "failure"}, 400)
        centre = float(asked["latitude"]), float(asked["longitude"])
        far = [(miles(centre, one["geolocation"].values()), one) for one in self.dealers.get(brand, [])]
        near = [one for distance, one in sorted(far, key=lambda pair: pair[0]) if distance <= float(asked["distance"])]
        near = near[: min(int(asked["desiredCount"]), 50)]
        return {"resultCount": str(len(near)), "errorCode": "", "payload": {"dealers": near}, "status": "success"}

    def facets(self, request):
        if not self._is_from_site(request):
            return Reply({"status": "error"}, 400)
        counts = Counter(one["model"].lower() for one in self._matching(request))
        models = [{"values": [name], "count": count} for name, count in counts.items()]
        return {"status": "success", "data": {"model": models}} if models else NOT_FOUND

    def search(self, request):
        body = request.json
        start, size = body["pagination"].get("from", 0), min(body["pagination"]["size"], 20)
        if not (self._is_from_site(request) and {"sort", "paymentTypes"} <= body.keys()) or start + size > 10_000:
            return Reply({"status": "error"}, 400)
        found = self._matching(request)
        return (
            {"status": "success", "data": {"count": len(found), "hits": found[start : start + size]}}
            if found
            else NOT_FOUND
        )

    def _is_from_site(self, request):
        brand = request.host.split(".")[1]
        wanted = {"client": "T1_VSR", "oemid": "GM", "programid": brand.upper(), "tenantid": "0", "dealerid": "0"}
        return wanted.items() <= request.headers.items() and request.path.startswith(f"/{brand}/shopping/")

    def _matching(self, request):
        filters = request.json["filters"]
        wanted = [(name, filters[name]["values"]) for name in ("model", "year") if name in filters]
        if (key := (request.host, repr(wanted))) not in self._found:
            cars = self.cars.get(request.host.split(".")[1], [])
            self._found[key] = [one for one in cars if all(one[name].lower() in values for name, values in wanted)]
        return self._found[key]
