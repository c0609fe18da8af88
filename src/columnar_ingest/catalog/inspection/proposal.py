"""A column mapping, guessed from a feed's headers and values. Nothing here loads one."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from columnar_ingest.catalog.formats.base import FIELDS
from columnar_ingest.catalog.inspection.headers import fit, rules_out
from columnar_ingest.catalog.inspection.survey import EACH, FeedColumn, FeedLayout
from columnar_ingest.catalog.values import CODES, currencies
from columnar_ingest.catalog.words import AVAILABILITY, STATUS, is_known

Test = Callable[[FeedColumn], bool]

_MOST = 0.8
# A key may repeat now and then, as it does in a list that is kept by hand.
_NEARLY_ALL = 0.9
_URL = r"(?i)^(?:https?:)?//"
_IMAGE = r"(?i)\.(?:jpe?g|png|gif|webp|avif)(?:$|[?,;|\s])"
_MONEY = r"^\D{0,4}[0-9][0-9.,'\s]*[.,](?:[0-9]{1,2}|-)\D{0,4}$|\p{Sc}"
_COUNT = r"(?i)^[<>-]?\s*[0-9][0-9.,\s]{0,9}(?:\+|\pL{1,6}\.?)?$"
_GTIN = r"^'?(?:[0-9]{8}|[0-9]{11,14})(?:\.0)?$"
_NO_SKUS = re.compile(
    r"(?i)image|picture|photo|media|meta|bild|[ck]ategor|review|tag|attribut|propert|param|price|relat"
)


@dataclass(frozen=True)
class Guess:
    """Why a `setting` such as `columns.price` has its `value`. `alternatives` are other columns that could be meant."""

    setting: str
    value: Any
    why: str
    examples: Sequence[str] = ()
    alternatives: Sequence[str] = ()


@dataclass
class Proposal:
    """`doubts` say what is missing or should be checked first. `unused` are the columns that no guess reads."""

    guesses: list[Guess] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)

    @property
    def settings(self) -> dict[str, Any]:
        """As a flow's configuration has them."""
        settings: dict[str, Any] = {}
        for guess in self.guesses:
            setting, _, key = guess.setting.partition(".")
            settings[setting] = settings.get(setting, {}) | {key: guess.value} if key else guess.value
        return settings


def propose(survey: FeedLayout) -> Proposal:
    """Without `columns` if no column can be the id, or if there is neither a price nor a title."""
    if not any(column.filled for column in survey.columns):
        return Proposal(doubts=["The feed has no rows or records."])
    return _Guesser(survey).proposal()


def _is_key(column: FeedColumn) -> bool:
    return column.filled >= 0.5 and column.share(r"^.{1,64}$") == 1 and column.share(rf"{_URL}|\s\S+\s") < 0.2


def _is_unique(column: FeedColumn) -> bool:
    return column.uniqueness >= _NEARLY_ALL


def _counts_rows(column: FeedColumn) -> bool:
    """A row's number would name another product as soon as one is added above."""
    numbers = column.cells.drop_nulls().str.strip_suffix(".").cast(pl.Int64, strict=False)
    return numbers.len() > 1 and numbers[0] in (0, 1) and (numbers.diff() == 1).sum() == numbers.len() - 1


def _is_amount(column: FeedColumn) -> bool:
    return column.amounts.count() >= 0.6 * column.sample.len() and bool((column.amounts > 0).any())


def _is_link(column: FeedColumn) -> bool:
    return column.share(_URL) >= _MOST and column.filled >= 0.5


def _is_text(column: FeedColumn) -> bool:
    return column.share(r"\pL") >= _MOST and column.share(_URL) < 0.5


def _is_short_text(column: FeedColumn) -> bool:
    return _is_text(column) and column.share(r"^[^<\n]{1,150}$") >= _MOST


def _in_words(vocabulary: Mapping[str, str], least: float) -> Test:
    return lambda column: sum(is_known(text, vocabulary) for text in column.sample) >= least * column.sample.len()


def _price_rank(column: FeedColumn) -> tuple[bool, int, bool, int]:
    """What a buyer pays includes tax, and of two years' prices the later one holds."""
    tax = -1 if fit(column.header, "net") else bool(fit(column.header, "gross"))
    year = max(map(int, re.findall(r"\b20\d\d\b", column.header)), default=9999)
    is_usual = column.filled * int((column.amounts > 0).sum()) * 2 >= column.sample.len()
    return is_usual, tax, not re.search(r"(?i)\b(?:ab|from|od|от)\s*\d", column.header), year


def _sku_list(columns: Sequence[FeedColumn]) -> str | None:
    """The list inside each record whose elements have ids of their own, and a price, stock, a barcode or an option."""
    for holder in dict.fromkeys(column.holder for column in columns):
        if holder and not _NO_SKUS.search(holder) and EACH not in holder:
            inner = [column for column in columns if column.holder == holder]
            meanings = ("price", "quantity", "availability", "gtin", "size", "color", "variant", "code")
            unique = filter(_is_unique, inner)
            has_id = any(fit(column.header, key) for column in unique for key in ("id", "variant", "code", "gtin"))
            if has_id and any(fit(column.header, meaning) for column in inner for meaning in meanings):
                return holder
    return None


class _Guesser:
    """Gives out columns to fields, the surest first. A column that is given out is no longer `free`."""

    def __init__(self, survey: FeedLayout) -> None:
        self.survey = survey
        self.free = [column for column in survey.columns if column.filled]
        self.holder = _sku_list(self.free)
        if self.holder:  # XML has each of its paths a second time, for the first element alone
            self.free = [one for one in self.free if one.holder or not one.name.startswith(f"{self.holder}/")]
        self.taken: dict[str, FeedColumn] = {}
        self.guesses: dict[str, Guess] = {}
        self.doubts: list[str] = []

    def proposal(self) -> Proposal:
        self._prices()
        self._images()
        options = [column for name in ("color", "size") for column in self._named(name, _is_option, of_sku=True)[:1]]
        options = list(dict.fromkeys(options)) or self._named("option", _is_option, of_sku=True)
        self._keys(options)
        self._texts()
        self._stock()
        self._unnamed()
        self._options(options)
        self._headings()
        if "id" not in self.taken or not self.taken.keys() & {"price", "title"}:
            lacking = "has an id for each product" if "id" not in self.taken else "has prices or titles"
            return Proposal(doubts=[f"No column was found that {lacking}. If one does, name it in `columns`."])
        self.doubts += [f"No column was found for the {name}." for name in ("price", "title") if name not in self.taken]
        reasons = {"header": "the first line has numbers, as the others do", "records": "the largest list"}
        found = [Guess(name, value, reasons[name]) for name, value in self.survey.settings.items()]
        order = {f"columns.{name}": number for number, name in enumerate(("id", "sku_id", *FIELDS))}
        found += sorted(self.guesses.values(), key=lambda guess: order.get(guess.setting, len(order)))
        return Proposal(found, self.doubts, [column.name for column in self.free])

    def _within(self, *, of_sku: bool) -> list[FeedColumn]:
        """The free columns that a field may read. A SKU's own come first."""
        own = [column for column in self.free if of_sku and self.holder and column.holder == self.holder]
        return own + [column for column in self.free if not column.holder and EACH not in column.name]

    def _named(self, meaning: str, test: Test, *, of_sku: bool = False) -> list[FeedColumn]:
        """Those whose header and values both fit, the best first."""
        fits = {one: found for one in self._within(of_sku=of_sku) if (found := fit(one.header, meaning)) and test(one)}
        return sorted(fits, key=lambda one: (bool(one.holder), one.filled >= 0.5, fits[one]), reverse=True)

    def _take(self, name: str, columns: Sequence[FeedColumn], why: str = "its header", value: object = None) -> None:
        """The first of `columns` is guessed for the field, unless that has a guess."""
        if columns and name not in self.taken:
            column, *others = dict.fromkeys(columns)
            self.taken[name] = column
            self._guess(f"columns.{name}", value or column.name, why, column, others)
            self.free = [one for one in self.free if one is not column]

    def _guess(
        self, setting: str, value: object, why: str, column: FeedColumn, others: Iterable[FeedColumn] = ()
    ) -> None:
        examples = column.sample.unique(maintain_order=True).head(3).str.head(80).to_list()
        self.guesses[setting] = Guess(setting, value, why, examples, [one.name for one in others])

    def _prices(self) -> None:
        named = sorted(self._named("price", _is_amount, of_sku=True), key=_price_rank, reverse=True)
        named = [column for column in named if column.holder] or named
        costs = [column for column in named if fit(column.header, "cost") or fit(column.header, "measure")]
        former = [column for column in named if column not in costs and fit(column.header, "former")]
        sales = [column for column in named if column not in costs + former and fit(column.header, "sale")]
        plain = [column for column in named if column not in costs + former + sales]
        if not plain and sales and not (former and former[0].filled > sales[0].filled):
            plain, sales = sales, []
        if not plain:
            plain, former = former or costs, []
        if not plain:
            return
        self._price("price", [*plain, *former, *costs], "its header, and amounts")
        self._price("regular_price", former, "its header names a former or recommended price")
        self._price("sale_price", sales, "its header names a reduced price")
        header = plain[0].header
        if fit(header, "measure"):
            self.doubts.append(f"{header!r} may be the price of a measure, and not of the product.")
        elif plain[0] in costs:
            self.doubts.append(f"{header!r} may be what the shop pays. A `factor` can add a margin.")
        elif fit(header, "net"):
            self.doubts.append(f"{header!r} seems to be without tax. A `factor`, such as 1.19, can add it.")
        self._take("currency", self._named("currency", lambda one: one.share(r"^[A-Za-z]{3}$") == 1, of_sku=True))
        # Any three capitals may stand beside an amount, but in a header they are as likely VAT or RRP.
        if "currency" not in self.taken and (currency := currencies(pl.Series([_without_acronyms(header)]))[0]):
            self.guesses["currency"] = Guess("currency", currency, "the price's header")

    def _price(self, name: str, columns: Sequence[FeedColumn], why: str) -> None:
        if columns and fit(columns[0].header, "cents") and columns[0].share(r"^[0-9]+$") == 1:
            self._take(name, columns, f"{why}, in cents", {"column": columns[0].name, "factor": "0.01"})
        else:
            self._take(name, columns, why)

    def _images(self) -> None:
        def has_images(column: FeedColumn) -> bool:
            named = fit(column.name, "images") and column.share(_URL) >= _MOST
            return bool(named) or column.share(rf"^[^<\s]*[^<]{{0,40}}{_IMAGE}") >= _MOST

        found = [column for column in self.free if has_images(column)]
        self.free = [column for column in self.free if column not in found]
        found = [
            one
            for one in found
            if not rules_out(one.name, "images") and not re.search(r"\w[./]name$|\]\.name$", one.name)
        ]
        # In XML, a path without the wildcard has every element too.
        plain = {column.name for column in found if EACH not in column.name}
        found = [column for column in found if column.name in plain or column.name.replace(EACH, "") not in plain]
        found = [column for column in found if not fit(column.name, "thumbnail")] or found
        found.sort(key=lambda one: bool(re.search(r"(?i)addition|altern|gallery|extra|other|zusätz|weitere", one.name)))
        names = [column.name for column in found]
        self._take("images", found[:1], "addresses of images", {"all": names} if len(names) > 1 else None)

    def _keys(self, options: Sequence[FeedColumn]) -> None:
        groups = self._named("group", _is_group)
        gtins = self._named("gtin", lambda column: column.share(_GTIN) >= 0.5, of_sku=True)
        keys = {name: self._named(name, _is_key, of_sku=True) for name in ("variant", "id", "code")}
        codes = [one for one in keys["code"] if one not in gtins and not _counts_rows(one)]
        named = [*keys["id"], *keys["variant"], *codes, *(column for column in gtins if column.filled >= _NEARLY_ALL)]
        fullest = max((column.filled for column in named), default=0)
        named.sort(key=lambda column: column.filled < _NEARLY_ALL * fullest)
        if self.holder:
            self._take("sku_id", [one for one in named if one.holder and _is_unique(one)], "an id of each element")
            self.doubts.append(f"SKUs are read from {self.holder!r}, so a record without any has no price.")
            self._take("id", [one for one in named if not one.holder and _is_unique(one)] or self._unnamed_keys())
        elif named := named or (groups and [*self._unnamed_keys()[:1], *groups]):
            self._flat_keys(named, groups, options)
        else:
            self._take("id", self._unnamed_keys(), "its values alone: codes that hardly repeat")
        self._take("code", [one for one in codes if one.uniqueness >= 0.2 and (one.holder or not self.holder)][:1])
        self._take("gtin", gtins, "its header, and barcodes")

    def _flat_keys(
        self, named: Sequence[FeedColumn], groups: Sequence[FeedColumn], options: Sequence[FeedColumn]
    ) -> None:
        """Where the likeliest id repeats and something tells its rows apart, they are one product's SKUs."""
        first = named[0]
        unique = list(filter(_is_unique, named))
        finer = [one for one in unique if one.distinct > first.distinct and one.filled >= first.filled]
        if first.uniqueness == 1 or (_is_unique(first) and not options):
            finer = []
        told_apart = pl.DataFrame({str(n): one.cells for n, one in enumerate([first, *options])}).n_unique()
        if groups and first not in groups and _is_unique(first) and not finer:
            value = None if groups[0].filled == 1 else {"first": [groups[0].name, first.name]}
            self._take("id", groups, "its header names a group of SKUs", value)
            self._take("sku_id", named)
        elif finer:
            self._take("id", [first], "its header; it repeats for a product's SKUs")
            self._take("sku_id", finer, "its header; it tells the SKUs apart")
        elif options and told_apart > first.cells.n_unique():
            template = "/".join(f"{{{column.name}}}" for column in [first, *options])
            self._take("id", [first], "its header; it repeats for a product's SKUs")
            self._take("sku_id", [first], "the id and the options tell the SKUs apart", {"template": template})
        else:
            self._take("id", [*unique, *self._unnamed_keys()[: not _is_unique(first)]] or named)
        if "sku_id" not in self.taken and not _is_unique(key := self.taken["id"]):
            self.doubts.append(f"{key.name!r} repeats often, and only the last row of each id counts.")

    def _unnamed_keys(self) -> list[FeedColumn]:
        def may_be_key(column: FeedColumn) -> bool:
            is_other = any(fit(column.header, name) for name in ("title", "quantity", "price", "description"))
            is_code = column.share("[0-9]") >= _MOST and column.share(_MONEY) < 0.5 and not _counts_rows(column)
            return _is_key(column) and _is_unique(column) and is_code and not is_other

        found = filter(may_be_key, self._within(of_sku=False))
        # Small numbers are more likely stock or a size, and a barcode may be changed.
        return sorted(
            found, key=lambda one: (one.filled < _NEARLY_ALL, one.share(r"^\d{1,3}$") > 0.2, _has_barcodes(one))
        )

    def _texts(self) -> None:
        self._take("url", self._named("url", _is_link), "its header, and addresses")
        self._take("brand", self._named("brand", _is_short_text))
        self._take("category", self._named("category", _is_text))
        self._take("title", self._named("title", _is_text))
        self._take("title", self._named("description", _is_short_text), "a short description, as there is no name")
        self._take("description", self._named("description", _is_text))
        lists = [one for one in self.free if one.name.endswith(EACH) and fit(one.header, "tags")]
        self._take("tags", lists or self._named("tags", _is_text))

    def _stock(self) -> None:
        def counts(column: FeedColumn) -> bool:
            return column.share(_COUNT) >= _MOST and not (column.share("^[01]$") == 1 and fit(column.header, "flag"))

        self._take("quantity", self._named("quantity", counts, of_sku=True), "its header, and numbers")
        self._take("status", self._named("status", _in_words(STATUS, 1)), "its header, and its words")
        stocked = self._named("availability", _in_words(AVAILABILITY, 0.3), of_sku=True)
        stocked = [column for column in stocked if not column.share("^[0-9]{2}|^[2-9]$")]
        self._take("availability", stocked, "its header, and its words")

    def _unnamed(self) -> None:
        """What the headers left open, from the values alone."""
        why = "its values alone: "

        def unnamed(meaning: str, test: Test, *, of_sku: bool = False) -> list[FeedColumn]:
            return [one for one in self._within(of_sku=of_sku) if test(one) and not rules_out(one.header, meaning)]

        def is_money(column: FeedColumn) -> bool:
            return _is_amount(column) and column.share(_MONEY) >= 0.5

        def is_name(column: FeedColumn) -> bool:
            return _is_short_text(column) and column.uniqueness >= 0.3 and column.filled >= 0.5

        money = unnamed("price", is_money, of_sku=True)
        money.sort(key=lambda column: -round(column.share(r"\p{Sc}|[.,]\d\d\b"), 1))
        self._take("price", money, f"{why}amounts of money")
        self._take("gtin", unnamed("gtin", _has_barcodes, of_sku=True), f"{why}barcodes with their check digits")
        names = sorted(unnamed("title", is_name), key=lambda one: -round(one.uniqueness + one.share(" "), 1))
        self._take("title", names, f"{why}short texts that differ")
        self._take("url", unnamed("url", lambda one: _is_link(one) and _is_unique(one)), f"{why}addresses")
        if (
            "id" not in self.taken
            and (title := self.taken.get("title"))
            and _is_unique(title)
            and "price" in self.taken
        ):
            self._take("id", [title], "the title, as no column has codes")
            self.doubts.append("The title stands in for an id, so a product that is renamed will count as a new one.")

    def _options(self, options: Sequence[FeedColumn]) -> None:
        options = [column for column in options if column in self.free]
        for column in options:
            if name := next((name for name in ("color", "size") if fit(column.header, name)), None):
                self._guess(f"attributes.{name}", column.name, "its header", column)
        if "sku_id" in self.taken and options:
            filled = [one for one in options if one.filled >= _NEARLY_ALL] or [max(options, key=lambda one: one.filled)]
            template = {"template": " / ".join(f"{{{column.name}}}" for column in filled)}
            self._take("options", filled[:1], "what a product's SKUs differ in", template if filled[1:] else None)
        self.free = [column for column in self.free if column not in options]

    def _headings(self) -> None:
        """A price list's lines such as "Garden tools" have one cell, and are no products."""
        if not self.survey.aligned or len(self.taken) < 3:
            return
        filled = pl.DataFrame({str(n): one.cells.is_not_null() for n, one in enumerate(self.survey.columns)})
        if not (is_heading := filled.sum_horizontal() == 1).any():
            return
        for column in filter(None, map(self.taken.get, ("id", "title", "price"))):
            if (column.cells.is_null() == is_heading).all():
                texts = pl.select(pl.coalesce(one.cells.filter(is_heading) for one in self.survey.columns)).to_series()
                why = "lines with a single cell look like headings"
                self._guess(f"where.{column.name}", {"filled": True}, why, FeedColumn("", "", texts))
                return


def _is_option(column: FeedColumn) -> bool:
    return column.share(r"^.{1,40}$") >= _MOST


def _is_group(column: FeedColumn) -> bool:
    """A shop may write 0 for "no parent"."""
    divides = column.distinct > 1 or column.filled < 1
    return divides and column.uniqueness < 1 and column.share(r"^\S+$") >= _MOST and not column.share("^0$")


def _has_barcodes(column: FeedColumn) -> bool:
    def is_valid(text: str) -> bool:
        digits = re.fullmatch("[0-9]{12,14}", text)
        return bool(digits) and sum(int(digit) * (1, 3)[n % 2] for n, digit in enumerate(reversed(text))) % 10 == 0

    return sum(map(is_valid, column.sample)) >= _MOST * column.sample.len()


def _without_acronyms(header: str) -> str:
    return re.sub(rf"(?i)\b({CODES})\b|[a-z]{{3,}}", lambda word: word[1] or "", header.replace("_", " "))
