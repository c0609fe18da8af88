"""The generated dealers and cars. The stock is a function of the day, so every run tells the same story."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from random import Random

_TRIMS = {"Premium": 0, "Premium Plus": 4_500, "Prestige": 9_000}
_COLORS = ("Black", "Blue", "Gray", "Green", "Red", "Silver", "White")
_LONGEST_STAY = 70


@dataclass(frozen=True)
class Dealer:
    code: str
    town: str
    state: str
    zip_code: str
    latitude: float
    longitude: float

    @property
    def name(self) -> str:
        return f"Demo Motors {self.town}"


@dataclass(frozen=True)
class Model:
    code: str
    name: str
    base_price: int
    make: str = "Audi"


@dataclass(frozen=True)
class Car:
    """`price` is what the dealer asks, and `stale_price` what a feed that lags behind says."""

    vin: str
    dealer: Dealer
    model: Model
    year: int
    trim: str
    color: str
    mileage: int
    used: bool
    msrp: int
    price: int
    stale_price: int
    garbled: bool = False


DEALERS = (
    Dealer("90A01", "Boston", "MA", "02134", 42.35, -71.13),
    Dealer("90A02", "Atlanta", "GA", "30305", 33.83, -84.38),
    Dealer("90A03", "Chicago", "IL", "60614", 41.92, -87.65),
    Dealer("90A04", "Denver", "CO", "80206", 39.73, -104.95),
    Dealer("90A05", "Seattle", "WA", "98105", 47.66, -122.30),
    Dealer("90A06", "San Diego", "CA", "92111", 32.81, -117.17),
)
# Has cars, but is not in the dealer list yet.
NEW_DEALER = Dealer("90A99", "Boise", "ID", "83702", 43.63, -116.20)
MODELS = (
    Model("a3", "A3", 38_000),
    Model("a5", "A5", 49_000),
    Model("q3", "Q3", 41_000),
    Model("q5", "Q5", 52_000),
    Model("q7", "Q7", 62_000),
    Model("q6etron", "Q6 e-tron", 65_000),
)
TRADE_INS = (Model("AVZZ", "AVZZ", 48_000, "Land Rover"), Model("VOXC", "XC60", 47_000, "Volvo"))


def stock(day: date, *, evening: bool = False) -> list[Car]:
    """The cars for sale on `day`. By the evening, the first dealer has sold one and marked two down."""
    cars = [car for age in range(_LONGEST_STAY, -1, -1) for car in _survivors(day - timedelta(age), age)]
    cars += _oddities()
    if evening:
        sold, *cheaper = [car for car in cars if car.dealer == DEALERS[0]][:3]
        cars = [replace(car, price=car.price - 750) if car in cheaper else car for car in cars if car != sold]
    return cars


def disputed_car(day: date) -> Car:
    """A new car about whose price the two feeds disagree all day."""
    return next(car for car in stock(day) if car.stale_price != car.price and not car.used and car.dealer != DEALERS[0])


def _survivors(arrived: date, age: int) -> Iterator[Car]:
    """The cars that came on one day and are unsold `age` days later."""
    dice = Random(arrived.toordinal())
    for number in range(dice.randint(4, 10) if arrived.weekday() >= 5 else dice.randint(14, 24)):
        car = _car(dice, f"DEM0{arrived:%Y%m%d}{number:05}", arrived.year)
        stay, patience, cut = dice.triangular(2, _LONGEST_STAY, 15), dice.randint(12, 30), dice.choice((500, 1_000))
        lag = dice.choice((0, 0, 1))
        if age < stay:
            price, stale_price = (car.price - max(days, 0) // patience * cut for days in (age, age - lag))
            yield replace(car, price=price, stale_price=stale_price)


def _car(dice: Random, vin: str, year: int) -> Car:
    years_old = dice.choice((0, 0, 0, 0, 0, 0, 2, 4))
    model = dice.choice(MODELS + TRADE_INS) if years_old else dice.choices(MODELS, (2, 2, 4, 6, 3, 2))[0]
    trim = dice.choice(list(_TRIMS))
    msrp = model.base_price + _TRIMS[trim] + dice.randrange(0, 4_000, 5)
    price = msrp * (100 - 12 * years_old) // 100 - dice.choice((0, 0, 500, 1_500))
    mileage = years_old * dice.randint(7_000, 13_000) + dice.randint(3, 40)
    dealer, color = dice.choice(DEALERS), dice.choice(_COLORS)
    return Car(vin, dealer, model, year - years_old, trim, color, mileage, bool(years_old), msrp, price, price)


def _oddities() -> list[Car]:
    """Cars that never sell, so that each day has three of an unlisted dealer, a stale price and a garbled value."""
    base = Car("", DEALERS[1], MODELS[3], 2026, "Premium", "Gray", 12, False, 53_400, 52_900, 52_900)
    odd = [*[replace(base, dealer=NEW_DEALER)] * 3, replace(base, stale_price=53_400), replace(base, garbled=True)]
    return [replace(car, vin=f"DEM0{number:013}") for number, car in enumerate(odd, 1)]
