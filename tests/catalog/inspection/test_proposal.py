"""Generated suppliers' lists, and the mapping that is proposed for each."""

import asyncio
import json
import random
from contextlib import suppress
from decimal import Decimal
from xml.sax.saxutils import escape

import pytest

from columnar_ingest.catalog.inspection.report import inspect
from columnar_ingest.errors import InputError
from tests.catalog.feeds import delimited, mapped
from tests.catalog.packing import workbook, zipped

COUNT = 12
NAMES = [f"{kind} {noun}" for kind in ("Oak", "Steel", "Linen") for noun in ("lamp", "mug", "chair", "tray")]
CODES = [f"A-{100 + 7 * n}" for n in range(COUNT)]
PRICES = [Decimal("19.90") + 11 * n for n in range(COUNT)]
COSTS = [price - 9 for price in PRICES]
STOCK = [5 * n % 13 for n in range(COUNT)]
BARCODES = [
    f"4006381{n:05}{-sum(int(d) * (1, 3)[i % 2] for i, d in enumerate(f'4006381{n:05}')) % 10}" for n in range(12)
]


@pytest.fixture
def inspected(tmp_path):
    def run(body, propose=False, **settings):
        body = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
        (tmp_path / "feed").write_bytes(body)
        config = {"client": "file", "url": str(tmp_path / "feed"), **settings}
        return asyncio.run(inspect(config, samples=3, always_propose=propose))

    return run


def rows(columns):
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def figures(found):
    return found.products, found.skus, Decimal(found.price_sum), found.rejected


CLEAN = (COUNT, COUNT, sum(PRICES), 0)

HEADERS = [
    "Item No.|Product Name|Trade Price|Retail Price (inc. VAT)|Qty in stock|Barcode",
    "Art.-Nr.|Artikelbezeichnung|EK netto|VK brutto|Lagerbestand|EAN-Code",
    "Référence|Désignation|Prix d'achat HT|Prix de vente TTC|Stock|Code-barres",
    "Código|Nombre del producto|Precio de coste|PVP|Existencias|Código de barras",
    "Codice articolo|Descrizione|Prezzo acquisto|Prezzo al pubblico|Giacenza|Codice a barre",
    "Referência|Designação|Preço de custo|Preço|Estoque|EAN",
    "Artikelcode|Omschrijving|Inkoopprijs|Verkoopprijs incl. btw|Voorraad|EAN",
    "Indeks|Nazwa towaru|Cena netto|Cena brutto|Stan magazynowy|Kod EAN",
    "Kód zboží|Název|Cena bez DPH|Cena s DPH|Skladem|EAN",
    "Артикул|Наименование|Цена оптовая|Цена розничная, руб.|Остаток|Штрих-код",
    "Artikelnr|Benämning|Inköpspris|Pris inkl. moms|Lagersaldo|Streckkod",
    "Stok Kodu|Ürün Adı|Alış Fiyatı|Satış Fiyatı|Stok Adedi|Barkod",
    "Cikkszám|Megnevezés|Nettó ár|Bruttó ár|Készlet|EAN",
    "productCode|productName|costPrice|unitPrice|stockLevel|ean13",
    "ITEMNO|ITEMNAME|COST|SELLPRICE|ONHAND|UPC",
]


@pytest.mark.parametrize("headers", HEADERS)
@pytest.mark.parametrize("saved_as", ["csv", "workbook"])
def test_a_list_is_understood_in_any_language_and_order(inspected, headers, saved_as):
    code, name, cost, price, stock, barcode = headers.split("|")
    spelt = float if saved_as == "workbook" else lambda amount: str(amount).replace(".", ",")
    columns = [("No.", range(1, COUNT + 1)), (code, CODES), (name, NAMES), (stock, STOCK), (barcode, BARCODES)]
    columns += [(cost, [*map(spelt, COSTS)]), (price, [*map(spelt, PRICES)])]
    random.Random(headers).shuffle(columns)
    table = [["Acme Ltd"], ["Valid from", "2026-01-01"], [], *rows(dict(columns))]
    found = inspected(workbook(table) if saved_as == "workbook" else delimited(*table, delimiter=";"))
    expected = {"id": code, "code": code, "title": name, "price": price, "quantity": stock, "gtin": barcode}
    assert found.config["columns"] == expected
    assert (found.format, figures(found), found.completeness) == (None, CLEAN, "complete")
    assert {guess.setting for guess in found.guesses} == {f"columns.{field}" for field in expected}


def test_the_real_files_that_need_a_mapping_are_proposed_the_right_one(shared, inspected):
    expected = json.loads((shared / "feeds/more/expected.json").read_text(encoding="utf-8"))["files"]
    for name, facts in expected.items():
        found = inspected((shared / "feeds" / name).read_bytes())
        assert (found.format is None, bool(found.guesses)) == (facts["needs_mapping"],) * 2, name
        assert figures(found) == (facts["products"], facts["skus"], Decimal(facts["price_sum"]), 0), name
        assert found.images == facts["images"], name


@pytest.mark.parametrize("header", [None, ["a", "b", "c", "d", "e", "f"], ["品名", "数", "番号", "値段", "棒", "絵"]])
def test_without_known_headers_the_values_decide(inspected, header):
    images = [f"https://acme.example/{code}.jpg" for code in CODES]
    table = [*filter(None, [header]), *zip(NAMES, STOCK, CODES, PRICES, BARCODES, images, strict=True)]
    for body in (delimited(*table), workbook([[float(c) if type(c) is Decimal else c for c in row] for row in table])):
        found, names = inspected(body), header or [f"#{n}" for n in range(1, 7)]
        fields = dict(zip(("title", None, "id", "price", "gtin", "images"), names, strict=True))
        assert found.config["columns"] == {field: name for field, name in fields.items() if field}
        assert (found.config.get("header", True), figures(found)) == (bool(header), CLEAN)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            {"Regular price": PRICES, "Special price": [None] * 11 + [5]},
            {"price": "Regular price", "sale_price": "Special price"},
        ),
        ({"RRP": [300] * COUNT, "Sale price": PRICES}, {"price": "Sale price", "regular_price": "RRP"}),
        ({"Shipping price": COSTS, "Price per kg": COSTS, "Price": PRICES}, {"price": "Price"}),
        ({"Price 2025": COSTS, "Price 2026": PRICES}, {"price": "Price 2026"}),
        ({"Preis ab 10 Stück": COSTS, "Einzelpreis": PRICES}, {"price": "Einzelpreis"}),
        ({"Gewicht netto": COSTS, "Preisgruppe": STOCK, "Netto": PRICES}, {"price": "Netto"}),
        ({"Delivered price": PRICES, "Weight (kg)": COSTS}, {"price": "Delivered price"}),
        ({"Price incl. discount": PRICES, "Discount": STOCK}, {"price": "Price incl. discount"}),
        ({"Preis/Einheit": PRICES, "Preiseinheit": [1] * COUNT}, {"price": "Preis/Einheit"}),
        ({"Weight": COSTS, "Preis/kg": PRICES}, {"price": "Preis/kg"}),
        ({"Weight": COSTS, "€": PRICES}, {"price": "€"}),
        (
            {"price_cents": [int(price * 100) for price in PRICES]},
            {"price": {"column": "price_cents", "factor": "0.01"}},
        ),
    ],
)
def test_the_price_is_what_a_buyer_pays(inspected, columns, expected):
    found = inspected(delimited(*rows({"SKU": CODES, "Name": NAMES, **columns})))
    assert {field: value for field, value in found.config["columns"].items() if "price" in field} == expected


@pytest.mark.parametrize(
    ("header", "currency", "doubt"),
    [
        ("Preis (€)", "EUR", ""),
        ("price_chf", "CHF", ""),
        ("Price ex VAT", None, "without tax"),
        ("EK", None, "shop pays"),
    ],
)
def test_a_prices_header_may_name_its_currency_or_raise_a_doubt(inspected, header, currency, doubt):
    found = inspected(delimited(*rows({"SKU": CODES, "Name": NAMES, header: PRICES})))
    assert (found.config.get("currency"), len(found.doubts), figures(found)) == (currency, bool(doubt), CLEAN)
    assert doubt in "".join(found.doubts)


@pytest.mark.parametrize(
    "keys",
    [
        {"Product ID": [n // 3 for n in range(COUNT)], "SKU": CODES},
        {"SKU": CODES, "Parent SKU": [f"P{n // 3}" for n in range(COUNT)]},
        {"Artikelnummer": [f"P{n // 3}" for n in range(COUNT)], "EAN": BARCODES},
        {"Style": [f"P{n // 3}" for n in range(COUNT)], "EAN": BARCODES},
        {"Style": [f"P{n // 3}" for n in range(COUNT)]},
        {"Artikelnummer": [f"P{n // 3}" for n in range(COUNT)]},
    ],
)
def test_rows_that_share_a_product_become_its_skus(inspected, keys):
    found = inspected(delimited(*rows({**keys, "Name": NAMES, "Size": [*"SML"] * 4, "Price": PRICES})))
    assert figures(found) == (4, COUNT, sum(PRICES), 0)
    assert sorted(sku["options"] for sku in found.samples[0]["skus"]) == [*"LMS"]


def test_a_column_that_many_products_share_is_not_their_id(inspected):
    columns = {"Supplier ID": [7] * COUNT, "Code": ["X", "Y"] * 6, "Ref": CODES, "Name": NAMES, "Price": PRICES}
    assert figures(inspected(delimited(*rows(columns)))) == CLEAN
    found = inspected(delimited(*rows({"Pos": range(1, COUNT + 1), "Name": NAMES, "Price": PRICES})))
    assert (found.config["columns"]["id"], figures(found)) == ("Name", CLEAN)
    assert "renamed" in found.doubts[0]


@pytest.mark.parametrize("heading", [["Garden tools"], ["", "Garden tools"]])
def test_headings_between_the_rows_are_left_out(inspected, heading):
    header, *table = rows({"SKU": CODES, "Name": NAMES, "Price": PRICES})
    found = inspected(workbook([header, heading, *table[:5], heading, *table[5:]]))
    assert (figures(found), found.guesses[-1].examples) == (CLEAN, ["Garden tools"])


def test_semicolons_inside_long_cells_are_no_delimiter(inspected):
    texts = ["<p>Soft&nbsp;and warm</p>\n" * 9] * COUNT
    assert figures(inspected(delimited(*rows({"SKU": CODES, "Name": NAMES, "Text": texts, "Price": PRICES})))) == CLEAN


def test_stock_is_a_count_or_a_word(inspected):
    base = {"SKU": CODES, "Name": NAMES, "Price": PRICES}
    for cells, field in ((STOCK, "quantity"), (["ja", "nein"] * 6, "availability"), ([1, 0] * 6, "availability")):
        assert inspected(delimited(*rows(base | {"Verfügbar": cells}))).config["columns"][field] == "Verfügbar"


def test_a_header_that_repeats_is_named_by_its_position(inspected):
    table = [["SKU", "Name", "Price", "Price"], *zip(CODES, NAMES, [None] * COUNT, PRICES, strict=True)]
    found = inspected(delimited(*table))
    assert (found.config["columns"]["price"], figures(found)) == ("#4", CLEAN)


def goods():
    for n in range(0, COUNT, 3):
        sizes = [{"sku": CODES[n + k], "size": "SML"[k], "price": {"amount": str(PRICES[n + k])}} for k in range(3)]
        pictures = [{"id": n + k, "url": f"https://acme.example/{n}/{k}.png"} for k in range(2)]
        yield {"no": f"P{n}", "name": {"en": NAMES[n]}, "maker": {"id": 1}, "pictures": pictures, "sizes": sizes}


def as_xml(name, value):
    if isinstance(value, list):
        return f"<{name}>{''.join(as_xml(name.removesuffix('s'), one) for one in value)}</{name}>"
    inner = "".join(as_xml(*pair) for pair in value.items()) if isinstance(value, dict) else escape(str(value))
    return f"<{name}>{inner}</{name}>"


@pytest.mark.parametrize(
    "body",
    [
        list(goods()),
        {"meta": {"shop": "Acme", "languages": ["en"]}, "result": {"goods": list(goods())}},
        {"stock.list": {one["no"]: one for one in goods()}},
        "".join(f"{json.dumps(one)}\n" for one in goods()),
        as_xml("goods", list(goods())),
    ],
)
def test_json_and_xml_are_mapped_with_the_skus_inside_their_records(inspected, body):
    found = inspected(body)
    assert (figures(found), found.images, found.samples[0]["title"]) == ((4, COUNT, sum(PRICES), 0), 8, NAMES[0])
    assert [sku["options"] for sku in found.samples[0]["skus"]] == [*"SML"]


def test_other_lists_inside_a_record_are_no_skus(inspected):
    def record(n):
        meta = [{"id": 10 * n + k, "key": f"k{k}", "value": "1.50"} for k in range(2)]
        image = {"id": n, "src": f"https://acme.example/{n}.jpg", "name": f"{n}.jpg"}
        return {
            "ref": CODES[n],
            "label": NAMES[n],
            "cost": str(PRICES[n]),
            "parent": 0,
            "extras": meta,
            "media": [image],
        }

    found = inspected([*map(record, range(COUNT))])
    assert (figures(found), found.images) == (CLEAN, COUNT)


def test_xml_with_its_values_in_attributes(inspected):
    items = (
        f'<ware nr="{c}" name="{n}"><preis waehrung="EUR">{p}</preis></ware>'
        for c, n, p in zip(CODES, NAMES, PRICES, strict=True)
    )
    found = inspected(f"<katalog>{''.join(items)}</katalog>")
    assert (figures(found), found.prices[0]["currency"], found.samples[0]["title"]) == (CLEAN, "EUR", NAMES[0])


def test_a_cut_list_is_short_under_its_proposal_too(inspected):
    table = delimited(*rows({"SKU": CODES, "Name": NAMES, "Price": PRICES}))
    for body in (table[:-12], json.dumps({"goods": list(goods())})[:-40], as_xml("goods", list(goods()))[:-40]):
        found = inspected(body)
        assert (found.completeness, bool(found.guesses)) == ("short", True)
        assert "cut off" in found.reasons[0]
    with pytest.raises(InputError, match="cut off"):
        inspected(zipped({"list.csv": table})[:-30])


def test_prices_that_read_two_ways_are_not_guessed(inspected):
    table = delimited(*rows({"SKU": CODES, "Name": NAMES, "Price": ["1.299"] * COUNT}))
    found = inspected(table)
    assert (found.products, found.config["columns"]["price"]) == (None, "Price")
    assert "decimal_separator" in found.error
    assert inspected(table, decimal_separator=",").price_max == "1299.00"


@pytest.mark.parametrize(
    "body",
    [
        "Dear Sir,\nthe list follows.\n",
        "Name,City\n",
        "day,visits\nMon,3\nMon,3\n",
        "Name,Email\nAl,al@acme.example\n",
        [{"a": {}}],
    ],
)
def test_what_is_no_catalogue_gets_no_proposal(inspected, body):
    found = inspected(body)
    assert (found.config, found.products) == (None, None)
    assert found.error.startswith("No mapping can be proposed")


@pytest.mark.parametrize(
    "headers",
    [
        "Handle,Title,Cost",
        "Handle,Title,SKU,Price",
        "Item,Name,SKU,Price",
        "ID,Name,Type,Item,Price",
        "SKU,Name,Type,Regular price,Our price",
        "sku,name,product_type,price",
        "ID,Name,Price,Quantity",
        "Product ID,Variant ID,Title,Price",
        "handle,name,price",
    ],
)
def test_a_lookalike_is_answered_with_its_headers_and_the_command(inspected, headers):
    cells = {"handle": NAMES, "sku": CODES, "name": NAMES, "title": NAMES, "type": ["Indoor"] * COUNT}
    body = delimited(*rows({h: cells.get(h.lower(), CODES if "ID" in h else PRICES) for h in headers.split(",")}))
    with pytest.raises(InputError, match=r"columnar-ingest inspect /feed$") as refusal:
        mapped(body)
    assert all(repr(header) in str(refusal.value) for header in headers.split(","))
    assert (inspected(body).format, inspected(body).products) == (None, COUNT)


def test_json_without_a_known_list_is_answered_with_the_command():
    with pytest.raises(InputError, match=r"columnar-ingest inspect /feed$"):
        mapped({"goods": list(goods())})


def test_a_mapping_is_proposed_for_a_known_format_when_asked(inspected):
    body = delimited(*rows({"id": CODES, "title": NAMES, "price": PRICES, "stock": STOCK}))
    assert (inspected(body).format, inspected(body).guesses) == ("google", ())
    assert "--propose" in inspected(body).doubts[0]
    assert inspected(body, propose=True).config["columns"]["quantity"] == "stock"


def test_any_table_ends_in_a_report_or_a_clear_error(inspected):
    """Seeded: odd headers over columns of any kind."""
    rng = random.Random(0)
    headers = [*"|".join(HEADERS[:3]).split("|"), "", "#2", "{x}", "a.b", "Size", "Parent", "Image", "Status", "id"]
    kinds = [NAMES, CODES, PRICES, STOCK, BARCODES, [None] * COUNT, ["ja"] * COUNT, [*"SML"] * 4, [None, "a.png"] * 6]
    loaded = 0
    for _ in range(40):
        width = rng.randint(1, 7)
        table = [rng.choices(headers, k=width), *zip(*rng.choices(kinds, k=width), strict=True)][: rng.choice((2, 13))]
        with suppress(InputError):
            found = inspected(delimited(*table))
            assert "does not load" not in (found.error or ""), table
            loaded += bool(found.products)
    assert loaded > 10
