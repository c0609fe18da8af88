"""WooCommerce: the product CSV in the language of whoever exported it, and the JSON of REST v3 and the Store API."""

import re
from collections.abc import Iterator

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows, clean, joined, unguarded, whole, word
from columnar_ingest.catalog.syntax.base import NO_TEXT, Table, examples, plain_name
from columnar_ingest.catalog.syntax.json import SOURCE, Records
from columnar_ingest.errors import InputError

_NAMES = {
    "id": "ID|Kimlik|Identyfikator",
    "type": "Type|Typ|Tipo|Tür|Тип|Rodzaj",
    "code": "SKU|UGS|Stok kodu (SKU)|Артикул|Artikelnummer|COD|REF",
    "name": "Name|Nom|İsim|Имя|Название|Nombre|Nome|Naam|Nazwa",
    "published": "Published|Publié|Yayımlanmış|Опубликован|Veröffentlicht|Publicado|Pubblicato"
    "|Gepubliceerd|Opublikowano",
    "summary": "Short description|Description courte|Kısa açıklama|Короткое описание|Краткое описание|Kurzbeschreibung"
    "|Descripción corta|Breve descrizione|Descrição curta|Korte beschrijving|Krótki opis",
    "description": "Description|Açıklama|Описание|Beschreibung|Descripción|Descrizione|Descrição|Beschrijving|Opis",
    "sale_starts": "Date sale price starts|Date de début de promo|İndirimli fiyatın başladığı tarih"
    "|Дата начала действия скидки|Datum, an dem Angebotspreis beginnt|Día en que empieza el precio rebajado",
    "sale_ends": "Date sale price ends|Date de fin de promo|İndirimli fiyatın bittiği tarih"
    "|Дата окончания действия скидки|Datum, an dem Angebotspreis endet|Día en que termina el precio rebajado",
    "in_stock": "In stock?|En stock ?|Stokta?|В наличии?|Vorrätig?|¿En inventario?|¿Existencias?|Em estoque?"
    "|Op voorraad?|W magazynie?",
    "stock": "Stock|Stok|Запасы|Bestand|Lager|Inventario|Magazzino|Estoque|Voorraad|Stan magazynowy",
    "sale_price": "Sale price|Tarif promo|İndirimli satış fiyatı|Акционная цена|Цена распродажи|Angebotspreis"
    "|Precio rebajado|Prezzo in offerta|Preço promocional|Actieprijs|Cena promocyjna",
    "price": "Regular price|Tarif régulier|Normal fiyat|Базовая цена|Regulärer Preis|Precio normal"
    "|Prezzo di listino|Preço normal|Preço|Reguliere prijs|Cena",
    "categories": "Categories|Kategoriler|Категории|Kategorien|Categorías|Categorie|Categorieën|Kategorie",
    "tags": "Tags|Étiquettes|Etiketler|Метки|Schlagwörter|Etiquetas|Tag|Tagi",
    "images": "Images|Görseller|Изображения|Bilder|Imágenes|Immagine|Imagens|Afbeeldingen|Obrazki",
    "parent": "Parent|Ebeveyn|Родительский|Übergeordnetes Produkt|Superior|Genitore|Ascendente|Hoofd|Nadrzędny",
    "brands": "Brands|Marques|Markalar|Бренды|Marken|Marcas|Marchi|Merken|Marki",
}
# A full export has these columns in this order in every language, on either side of the weight and three dimensions.
_BEFORE_WEIGHT = (
    "id type code gtin name published - - summary description sale_starts sale_ends - - in_stock stock low - -"
)
_FROM_WEIGHT = "- - - - - - sale_price price categories tags - images - - parent"
_UNIT = re.compile(r"[(（][^)）]*[)）]$")
_LIST_ITEM = r"(?:\\,|[^,])+"
_STATUS = {"1": "active", "0": "private", "2": "pending", "true": "active"}

_COMMON = {
    "id": "id",
    "type": "type",
    "title": "name",
    "description": "description",
    "summary": "short_description",
    "url": "permalink",
    "code": "sku",
    "brand": "brands[0].name",
    "category": "categories[0].name",
    "image_url": "images[0].src",
    "tags": "tags[*].name",
}
_REST = {
    "parent": "parent_id",
    "up": "_links.up[0].href",
    "status": "status",
    "variations": "variations[*]",
    "charged": "price",
    "regular_price": "regular_price",
    "sale": "sale_price",
    "starts": "date_on_sale_from_gmt",
    "ends": "date_on_sale_to_gmt",
    "gtin": "global_unique_id",
    "availability": "stock_status",
    "quantity": "stock_quantity",
}
_STORE = {
    "parent": "parent",
    "variations": "variations[*].id",
    "charged": "prices.price",
    "regular": "prices.regular_price",
    "currency": "prices.currency_code",
    "decimals": "prices.currency_minor_unit",
    "in_stock": "is_in_stock",
    "on_backorder": "is_on_backorder",
}
# Plugins reshape these, and none decides what a product costs.
_OPTIONAL = ("brand", "category", "image_url", "tags", "variations", "up")
_NUMERIC = ("charged", "regular", "regular_price", "sale", "quantity")
# Older versions give a variation no type.
_IS_VARIATION = pl.col("type").str.ends_with("variation").fill_null(True)


def _is_csv(table: Table) -> bool:
    found = _columns(table)
    own = table.has("Regular price") or "published" in found or "in_stock" in found
    return own and {"type", "name"} <= found.keys() and bool(found.keys() & {"id", "code"})


def _csv_rows(table: Table) -> Rows:
    found, findings = _columns(table), table.findings

    def column(name: str) -> pl.Expr:
        return pl.col(found[name]) if name in found else NO_TEXT

    if "price" not in found:
        raise InputError(
            "The WooCommerce export has no Regular price column that is known by name. "
            "Export it with all columns, which works in any language, or map them with `columns`."
        )
    kind = word(column("type").str.extract(r"^([^,]*)")).fill_null("simple")
    is_variation = kind.str.ends_with("variation")
    key = pl.coalesce(whole(column("id")), unguarded(column("code")))
    if "parent" not in found and table.frame.select(is_variation.any()).item():
        raise InputError("The WooCommerce export has variations but no Parent column. Export it with all columns.")
    frame = _with_parents(table.frame, key, unguarded(column("code")), unguarded(column("parent")), is_variation)
    orphaned = is_variation & pl.col("_parent").is_null()
    if findings.cut:  # their parents may be in the part that is missing
        frame = frame.remove(orphaned)
    elif (orphans := frame.filter(orphaned)["_key"]).len():
        findings.notes.append(
            f"{orphans.len():,} variations have no parent in the file ({examples(orphans)}): each is its own product."
        )
    pairs = [(clean(pl.col(name)), _unescaped(unguarded(pl.col(value)))) for name, value in _attribute_columns(table)]
    stock = unguarded(column("stock"))
    return Rows(
        frame,
        product=pl.coalesce("_parent", "_key"),
        sku=pl.col("_key"),
        is_product=pl.col("_parent").is_null(),
        is_sku=~kind.str.contains("^(variable|grouped)"),
        fields={
            "title": column("name").str.replace(r"^'([-=+@])", "$1"),
            "description": pl.coalesce(column("description"), column("summary")).str.replace_many(
                {"\\\\n": "\\n", "\\n": "\n"}, leftmost=True
            ),
            "brand": _first(column("brands")),
            "category": _first(column("categories")),
            "status": word(whole(column("published"))).fill_null("1").replace_strict(_STATUS, default="draft"),
            "image_url": _first(column("images")),
            "tags": column("tags").str.extract_all(_LIST_ITEM).list.eval(_unescaped(pl.element())),
            "code": unguarded(column("code")),
            "options": pl.when(is_variation).then(joined(NO_TEXT, *(value for _, value in pairs))),
            "price": column("price"),
            "sale_price": column("sale_price"),
            "sale_starts": column("sale_starts"),
            "sale_ends": column("sale_ends"),
            "gtin": whole(column("gtin")),
            "availability": whole(column("in_stock")),
            "quantity": pl.when(word(stock) != "parent").then(stock),
        },
        attributes=[
            Attribute(name, pl.when(is_variation == of_sku).then(value), of_sku)
            for name, value in pairs
            for of_sku in (False, True)
        ],
    )


def _columns(table: Table) -> dict[str, str]:
    """The frame's column for each meaning: by name, and else by its place in a full export."""
    names = table.frame.columns
    found = {
        meaning: name
        for meaning, spellings in _NAMES.items()
        for name in reversed(list(map(plain_name, spellings.split("|"))))
        if name in names
    }
    if gtin := next((name for name in names if name.startswith("gtin")), None):
        found["gtin"] = gtin
    units = "".join("u" if _UNIT.search(name) else "." for name in table.header)
    absent = {17: ("gtin", "low"), 18: ("gtin",), 19: ()}.get(units.find("uuuu"))
    if absent is None:
        return found
    order = [meaning for meaning in f"{_BEFORE_WEIGHT} {_FROM_WEIGHT}".split() if meaning not in absent]
    placed = dict(zip(order, names[:-1], strict=False))
    return placed | found if all(placed.get(meaning, name) == name for meaning, name in found.items()) else found


def _with_parents(
    frame: pl.DataFrame, key: pl.Expr, code: pl.Expr, parent: pl.Expr, is_variation: pl.Expr
) -> pl.DataFrame:
    """A variation names its parent by SKU code or as `id:123`."""
    frame = frame.with_columns(_key=key, _named=pl.when(is_variation).then(parent))
    parents = frame.filter(~is_variation)
    names = pl.concat(parents.select(_named=name, _parent="_key") for name in ("id:" + pl.col("_key"), code))
    return frame.join(names.unique("_named", keep="first"), on="_named", how="left", maintain_order="left")


def _attribute_columns(table: Table) -> Iterator[tuple[str, str]]:
    """Each attribute's name and values: in English by name, or else the first two of four columns with one number."""
    names = table.frame.columns
    if english := [name for name in names if re.fullmatch(r"attribute\d+name", name)]:
        english.sort(key=lambda name: (len(name), name))
        yield from ((name, values) for name in english if (values := name.replace("name", "values")) in names)
        return
    numbers = [None if ":" in name else re.findall(r"\d+", name) for name in table.header]
    taken: list[list[str]] = []
    for position, number in enumerate(numbers):
        if number and number not in taken and numbers[position : position + 4] == [number] * 4:
            flags = pl.col(names[position + 3]).str.contains("^[01]$").all()  # downloads are numbered too
            if table.frame.select(flags & pl.col(names[position + 2]).str.contains("^[01]$").all()).item():
                taken.append(number)
                yield names[position], names[position + 1]


def _first(items: pl.Expr) -> pl.Expr:
    return _unescaped(items.str.extract(_LIST_ITEM, 0))


def _unescaped(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all("\\,", ",", literal=True)


def _is_rest(records: Records) -> bool:
    return any("regular_price" in r and r.keys() & {"permalink", "stock_status", "type"} for r in records.sample)


def _rest_rows(records: Records) -> Rows:
    frame = records.read({**_COMMON, **_REST}, optional=_OPTIONAL, numeric=_NUMERIC)
    parent = pl.coalesce(
        pl.col("parent").replace("0", None),
        pl.col("up").str.extract(r"/products/([0-9]+)"),
        pl.col(SOURCE).str.extract(r"/products/([0-9]+)/variations"),
    )
    sale, starts, ends = (clean(pl.col(name)) for name in ("sale", "starts", "ends"))
    # `price` was right when it was fetched, and may be a plugin's. Only a dated sale is worked out again.
    dated = sale.is_not_null() & pl.coalesce(starts, ends).is_not_null()
    fields = {
        "price": pl.when(dated).then("regular_price").otherwise("charged"),
        "sale_price": pl.when(dated).then(sale),
        "sale_starts": starts.str.strip_suffix("Z") + "Z",
        "sale_ends": ends.str.strip_suffix("Z") + "Z",
    }
    return _json_rows(records, frame, parent, fields, values="options[*]")


def _is_store(records: Records) -> bool:
    return any(isinstance(prices := r.get("prices"), dict) and "currency_minor_unit" in prices for r in records.sample)


def _store_rows(records: Records) -> Rows:
    frame = records.read({**_COMMON, **_STORE}, optional=_OPTIONAL, numeric=_NUMERIC)
    fields = {
        "price": _major_units(pl.col("charged")),
        "regular_price": _major_units(pl.col("regular")),
        "availability": pl.when(on_backorder="true").then(pl.lit("backorder")).otherwise("in_stock"),
    }
    return _json_rows(records, frame, pl.col("parent").replace("0", None), fields, values="terms[*].name")


def _major_units(minor: pl.Expr) -> pl.Expr:
    decimals = pl.col("decimals").cast(pl.Int8, strict=False).fill_null(0).clip(0, 9)
    digits = clean(minor).str.zfill(decimals + 1)
    return pl.when(decimals > 0).then(digits.str.head(-decimals) + "." + digits.str.tail(decimals)).otherwise(minor)


def _json_rows(records: Records, frame: pl.DataFrame, parent: pl.Expr, fields: dict[str, pl.Expr], values: str) -> Rows:
    named = frame["variations"].explode().drop_nulls()
    if (absent := named.filter(~named.is_in(frame["id"].implode()))).len():
        records.findings.reasons.append(
            f"Products name {absent.len():,} variations that did not come ({examples(absent)}). "
            "A saved page of products never has them; the `woocommerce` client fetches them."
        )
    attributes = (
        records.read_children("attributes", {"id": "$parent.id", "name": "name", "option": "option", "all": values})
        .unique(["id", "name"], keep="last", maintain_order=True)
        .group_by("id")
        .agg(names="name", values=pl.coalesce("option", pl.col("all").list.join(", ")))
    )
    is_variation = _IS_VARIATION & parent.is_not_null()
    return Rows(
        frame.join(attributes, on="id", how="left", maintain_order="left"),
        product=pl.when(is_variation).then(parent).otherwise("id"),
        sku=pl.col("id"),
        is_product=~is_variation,
        is_sku=is_variation | ~pl.col("type").str.contains("^(variable|grouped)").fill_null(False),
        fields={
            **{name: pl.col(name) for name in frame.columns},
            **{name: pl.col(name).str.replace_all("&amp;", "&") for name in ("title", "brand", "category")},
            "description": pl.coalesce(pl.col("description").replace("", None), "summary"),
            "options": pl.when(is_variation).then(pl.col("values").list.join(" / ")),
            **fields,
        },
        attributes=[
            Attribute(pl.col("names"), pl.when(is_variation == of_sku).then("values"), of_sku)
            for of_sku in (False, True)
        ],
        decimal_separator=".",
        nested=True,
    )


FORMATS = [
    Format("woocommerce_csv", Table, _is_csv, _csv_rows),
    Format("woocommerce_json", Records, _is_rest, _rest_rows, fallback=True),
    Format("woocommerce_store", Records, _is_store, _store_rows),
]
