"""WooCommerce's product CSV, in the language of whoever exported it."""

import re
from collections.abc import Iterator

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows, clean, joined, unguarded, word
from columnar_ingest.catalog.formats.parts import Cells, first_item
from columnar_ingest.catalog.syntax.base import NO_TEXT, Table, UnknownLayoutError, examples, listing, plain_name
from columnar_ingest.catalog.words import having, without_entities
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
_ESCAPED = ("description", "summary", "brands", "categories", "tags", "images")
_LIST_ITEM = r"(?:\\,|[^,])+"
_STATUS = {"1": "active", "0": "private", "2": "pending", "true": "active"}
_KINDS = r"(?i)^\s*(?:simple|variable|variation|grouped|external|subscription|bundle|composite|booking|virtual)"


def _is_csv(table: Table) -> bool:
    found = _columns(table)
    own = table.has("Regular price") or "published" in found or "in_stock" in found
    if not (own and {"type", "name"} <= found.keys() and found.keys() & {"id", "code"}):
        return False
    # Any price list may have a Type and a Regular price, so without the export's other columns the types decide.
    kinds = table.frame[found["type"]].cast(pl.String).drop_nulls()
    return bool(found.keys() & {"published", "parent"}) or kinds.is_empty() or kinds.str.contains(_KINDS).any()


def _csv_rows(table: Table) -> Rows:
    found, findings = _columns(table), table.findings

    def column(name: str) -> pl.Expr:
        return pl.col(found[name]) if name in found else NO_TEXT

    if _is_flattened(table, found):
        raise UnknownLayoutError(
            "The file has the fields of WooCommerce's REST API, flattened, and is not its product export: it has no "
            "variations. Export the products in WooCommerce, or map this file in the flow's configuration, as in "
            '{"columns": {"id": "id", "title": "name", "code": "sku", "price": "price", "status": "status"}}. '
            f"Its fields are: {listing(table.header)}."
        )
    if "price" not in found:
        raise InputError(
            "The WooCommerce export has no Regular price column that is known by name. "
            "Export it with all columns, which works in any language, or map them with `columns`."
        )
    kind, is_variation = pl.col("_kind"), pl.col("_kind").str.ends_with("variation")
    frame = table.frame.with_columns(_kind=word(first_item(column("type"), ",")).fill_null("simple"))
    cell = Cells(table)
    code = cell.unguarded(column("code"))
    key = pl.coalesce(cell.number(column("id")), code)
    if "parent" not in found and frame.select(is_variation.any()).item():
        raise InputError("The WooCommerce export has variations but no Parent column. Export it with all columns.")
    frame = _with_parents(frame, key, code, cell.unguarded(column("parent")), is_variation)
    orphaned = is_variation & pl.col("_parent").is_null()
    if findings.cut:  # their parents may be in the part that is missing
        frame = frame.remove(orphaned)
    elif (orphans := frame.filter(orphaned)["_key"]).len():
        findings.notes.append(
            f"{orphans.len():,} variations have no parent in the file ({examples(orphans)}): each is its own product."
        )
    attributes = list(_attribute_columns(table))
    escaped = [found[name] for name in ("name", "brands", "categories", "tags") if name in found]
    frame = without_entities(frame, *escaped, *(name for pair in attributes for name in pair))
    pairs = [(clean(pl.col(name)), _unescaped(unguarded(pl.col(value)))) for name, value in attributes]
    status = cell.number(column("published")).str.to_lowercase().fill_null("1").replace_strict(_STATUS, default="draft")
    priced = cell(column("price")).is_not_null()
    # A file in which no row has an ID is keyed by its SKU codes.
    lacks_id = cell(column("id")).is_null() if "id" in found and frame[found["id"]].count() else None
    if lacks_id is not None and frame.select((lacks_id & kind.str.starts_with("variable")).any()).item():
        lacks_id |= orphaned  # their own ids stand in for their parent's
    stock, in_stock = cell.unguarded(column("stock")), cell.number(column("in_stock"))
    escaping = having(frame, "\\", *(found[name] for name in _ESCAPED if name in found))

    def items(name: str) -> pl.Expr:
        if found.get(name) not in escaping:
            return column(name).str.split(",")
        return column(name).str.extract_all(_LIST_ITEM).list.eval(_unescaped(pl.element()))

    def first(name: str) -> pl.Expr:
        if found.get(name) not in escaping:
            return first_item(column(name).str.strip_chars_start(","), ",")
        return _unescaped(column(name).str.extract(_LIST_ITEM, 0))

    description = pl.coalesce(column("description"), column("summary"))
    if {found.get("description"), found.get("summary")} & escaping:
        description = description.str.replace_many({"\\\\n": "\\n", "\\n": "\n"}, leftmost=True)
    return Rows(
        frame,
        product=pl.coalesce("_parent", "_key"),
        sku=pl.col("_key"),
        is_product=pl.col("_parent").is_null(),
        is_sku=~kind.str.contains("^(variable|grouped)"),
        has_variants=kind.str.starts_with("variable"),
        lacks_id=lacks_id,
        free_sales=True,
        used=found.values(),
        fields={
            "title": column("name").str.replace(r"^'([-=+@])", "$1"),
            "description": description,
            "brand": first("brands"),
            "category": first("categories"),
            "status": status,
            "sku_status": pl.when(is_variation).then(status),
            "image_url": first("images"),
            "images": items("images"),
            "tags": items("tags"),
            "code": code,
            "options": pl.when(is_variation).then(joined(NO_TEXT, *(value for _, value in pairs))),
            "price": column("price"),
            "sale_price": pl.when(priced).then(column("sale_price")),
            "sale_starts": column("sale_starts"),
            "sale_ends": column("sale_ends"),
            "gtin": cell.number(column("gtin")),
            "availability": pl.when(is_variation & ~priced).then(pl.lit("0")).otherwise(in_stock),
            "quantity": pl.when(stock.str.to_lowercase() != "parent").then(stock),
        },
        attributes=[Attribute(name, value, of_sku=is_variation) for name, value in pairs],
    )


def _is_flattened(table: Table, found: dict[str, str]) -> bool:
    of_rest = table.has("permalink") or (table.has("price") and table.has("regular_price"))
    return of_rest and not found.keys() & {"published", "in_stock", "parent"}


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
    parents = frame.select("_key", _code=code, _is_variation=is_variation).remove("_is_variation")
    names = pl.concat(parents.select(_named=name, _parent="_key") for name in ("id:" + pl.col("_key"), pl.col("_code")))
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


def _unescaped(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all("\\,", ",", literal=True)


FORMATS = [Format("woocommerce_csv", Table, _is_csv, _csv_rows)]
