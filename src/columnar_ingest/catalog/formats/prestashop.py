"""PrestaShop's import template and its catalogue's export: a row is a product and its one SKU."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows, references, whole
from columnar_ingest.catalog.formats.dates import in_iso_order
from columnar_ingest.catalog.formats.parts import (
    BACKORDER,
    OUT_OF_STOCK,
    Cells,
    above_zero,
    by_quantity,
    each_of,
    id_or,
    is_no,
    lacking,
    with_pairs,
)
from columnar_ingest.catalog.syntax.base import NO_TEXT, Table, examples, plain_name

# The importer has its columns chosen by hand, so files name them as the admin's language does. A hint in brackets,
# such as (0/1), may follow any name.
_NAMES = {
    "id": "Product ID|ID|id_product|ID produit|ID del producto|ID producto|Artikel-ID|ID prodotto",
    "active": "Active|Actif|Activo|Activado|Aktiv|Attivo|Ativo|Actief|Aktywny|Aktivní",
    "state": "Status|État|Estado|Stato|Stan",
    "name": "Name|Nom|Nombre|Nome|Naam|Nazwa|Název",
    "categories": "Categories|Category|Catégorie|Categorías|Categoría|Kategorien|Kategorie|Categorie|Categorieën",
    "net": "Price tax excluded|Price (tax excl.)|Base price|price_tex|Prix HT|Prix hors taxes|Prix hors taxe|Montant HT"
    "|Precio sin IVA|Precio impuestos excluidos|Precio (imp. excl.)|Preis zzgl. MwSt.|Preis (netto)|Nettopreis"
    "|Prezzo tasse escluse|Prezzo IVA esclusa|Preço sem IVA|Prijs excl. BTW|Cena netto|Cena bez podatku|Cena bez DPH",
    "gross": "Price tax included|Price (tax incl.)|Final price|price_tin|Prix TTC|Montant TTC|Precio con IVA"
    "|Precio impuestos incluidos|Precio (imp. incl.)|Preis inkl. MwSt.|Preis (brutto)|Bruttopreis|Prezzo tasse incluse"
    "|Prezzo IVA inclusa|Preço com IVA|Prijs incl. BTW|Cena brutto|Cena zawiera podatek|Cena s DPH",
    "price": "Price tax excluded or Price tax included|Price|Prix|Precio|Preis|Prezzo|Preço|Prijs|Cena",
    "amount": "Discount amount|reduction_price|Montant de la remise|Montant de la réduction|Valor del descuento"
    "|Importe del descuento|Importe de descuento|Rabattbetrag|Importo sconto|Valor do desconto|Kortingsbedrag"
    "|Wartość rabatu",
    "percent": "Discount percent|reduction_percent|Pourcentage de réduction|Pourcentage de la remise"
    "|Porcentaje de descuento|Porcentaje del descuento|Rabatt in Prozent|Percentuale sconto|Percentagem de desconto"
    "|Kortingspercentage|Procent rabatu",
    "from": "Discount from|reduction_from|Réduction de|Réduction du|Descuento desde|Rabatt von|Sconto dal"
    "|Desconto desde|Korting vanaf|Rabat od dnia",
    "to": "Discount to|reduction_to|Réduction à|Réduction au|Descuento hasta|Rabatt bis|Sconto al|Desconto até"
    "|Korting tot|Rabat do dnia",
    "reference": "Reference|Référence|Referencia|Referencia nº|Nº de referencia|Artikel-Nr.|Riferimento|Referentie"
    "|Indeks",
    "brand": "Manufacturer|Brand|Fabricant|Marque|Fabricante|Marca|Hersteller|Marke|Produttore|Merk|Producent|Marka",
    "ean": "EAN13|EAN|kod EAN13",
    "upc": "UPC|Kod kreskowy UPC",
    "mpn": "MPN",
    "quantity": "Quantity|Quantité|Cantidad|Menge|Quantità|Quantidade|Aantal|Ilość|Množství",
    "visibility": "Visibility|Visibilité|Visibilidad|Sichtbarkeit|Visibilità|Widoczność",
    "summary": "Summary|Short description|Résumé|Récapitulatif|Description courte|Resumen|Descripción corta"
    "|Kurzbeschreibung|Riepilogo|Podsumowanie",
    "description": "Description|Descripción|Beschreibung|Descrizione|Descrição|Beschrijving|Opis|Popis",
    "tags": "Tags|Mots-clés|Mot-clés|Etiquetas|Tag|Tagi",
    "orderable": "Available for order|Disponible à la commande|Disponible para pedidos|Bestellbar"
    "|Dostępne do zamówienia",
    "images": "Image URLs|Image URL|Images|Image|URL des images|URLs des images|URL de las imágenes"
    "|URLs de las imágenes|Imagen|Bild-URLs|URL immagini|URLs das imagens|Adresy URL zdjęcia",
    "features": "Feature|Features|Caractéristique|Característica|Eigenschaft|Caratteristica|Cecha",
    "condition": "Condition|Condición|Zustand|Condizione",
    "backorders": "Out of stock action|Out of stock|Action when out of stock|Action en cas de rupture de stock",
}
_MEANINGS = {plain_name(name): meaning for meaning, names in _NAMES.items() for name in names.split("|")}
_FLAG, _LIST, _DATE = r"\(0\W{0,3}\w{0,4}\W{1,3}1\)|\(0 ?=", r"(?i)\(x, ?y, ?z", r"\(\w{4}-\w\w-\w\w\)"
_EXPORTED = ["id", "images", "name", "reference", "categories", "net", "gross", "quantity"]
_DISCOUNT = re.compile(r"discount|reduction|remise|descuento|desconto|sconto|rabat|korting|slev|zlav|скидк")
# A value may have a comma, where a position shows its end. The shop chooses what stands between features.
_FEATURE = r"[^:,;|][^:]*:[^:]+(?::[0-9]*){1,2}"
_OWN_PRICES = {"pricetaxexcluded", "pricetaxincluded", "pricetaxexcl", "pricetaxincl", "pricetex", "pricetin"}


@lru_cache(maxsize=64)
def _columns(header: tuple[str, ...]) -> Mapping[str, str]:
    """The header for each meaning. Every table is asked for these."""
    meanings = (
        (_MEANINGS.get(plain_name(name)) or _MEANINGS.get(plain_name(re.split("[(（]", name)[0])), name)
        for name in reversed(header)
    )
    named = {meaning: name for meaning, name in meanings if meaning}
    placed = {meaning: name for meaning, name in _by_place(header).items() if name not in named.values()}
    return placed | named


def _by_place(header: Sequence[str]) -> dict[str, str]:
    """In any language, the whole template has these columns in one order, which their hints show."""

    def places(hint: str) -> list[int]:
        return [place for place, name in enumerate(header) if re.search(hint, name)]

    flags, lists, dates = places(_FLAG), places(_LIST), places(_DATE)
    if dates[:2] not in ([10, 11], [11, 12]) or flags[:2] != [1, dates[0] - 3] or lists[:1] != [3]:
        return {}
    prices = ["price"] if dates[0] == 10 else ["net", "gross"]
    order = ["id", "active", "name", "categories", *prices, "", "", "", "amount", "percent", "from", "to", "reference"]
    found = {meaning: name for meaning, name in zip(order, header, strict=False) if meaning}
    if images := [header[place] for place in lists if place - 1 in flags]:
        found["images"] = images[0]
    return found


def _recognises(table: Table) -> bool:
    """The templates for categories and brands have the same hints, but no price."""
    found = _columns(tuple(table.header))
    if "name" not in found or not found.keys() & {"net", "gross", "price"}:
        return False
    if [found.get(meaning) for meaning in _EXPORTED] == list(table.header[: len(_EXPORTED)]):
        return True
    hints = sum(bool(re.search(f"{_LIST}|{_FLAG}|{_DATE}", name)) for name in table.header)
    marks = sum(table.has(name) for name in ("Active (0/1)", "Tax rules ID", "URL rewritten", "Supplier reference #"))
    prices = len(_OWN_PRICES.intersection(table.frame.columns))
    return hints + marks + prices + found["name"].endswith("*") >= 2


def _rows(table: Table) -> Rows:
    found, cells = _columns(tuple(table.header)), Cells(table)

    def headers(*meanings: str) -> list[str]:
        return [found[meaning] for meaning in meanings if meaning in found]

    def cell(*meanings: str) -> pl.Expr:
        return cells(*headers(*meanings))

    ids, code, name = cells.number(*headers("id")), cells.code(*headers("reference")), cell("name")
    frame = table.frame.with_columns(_key=id_or(table.frame, ids, code))
    key = pl.col("_key")
    if (unkeyed := frame.filter(key.is_null(), name.is_not_null())).height:
        table.findings.notes.append(
            f"{unkeyed.height:,} products have no ID or reference, so each is known by its name. Give them one."
        )
        namesake = key.is_null().cum_sum().over(name)
        frame = frame.with_columns(
            key.fill_null(pl.when(namesake > 1).then(name + "/" + namesake.cast(pl.String)).otherwise(name))
        )
    # The export's word for whether a product is active is, in some languages, the template's for its condition.
    is_condition = cell("state").str.contains("(?i)^(?:new|used|refurbished)$")
    active = whole(pl.coalesce(cell("active"), pl.when(~is_condition).then(cell("state"))))
    features = _features(frame.with_columns(_text=cell("features"))["_text"])
    sold_out = pl.when(whole(cell("backorders")) == "1").then(BACKORDER).otherwise(OUT_OF_STOCK)
    is_hidden = cell("visibility").str.to_lowercase() == "none"
    description, summary = (cells.raw(found[name]) if name in found else NO_TEXT for name in ("description", "summary"))
    starts, ends = in_iso_order(frame, [cell("from"), cell("to")])
    fields = {
        "title": cell("name"),
        "description": pl.coalesce(description, summary),
        "brand": cell("brand"),
        "category": cells.number(*headers("categories")).str.extract(r"^[^,;|]*", 0),
        "status": pl.when(is_hidden & ~is_no(active)).then(pl.lit("unlisted")).otherwise(active),
        "images": references(cell("images")),
        "tags": cell("tags"),
        "code": code,
        "sale_starts": starts,
        "sale_ends": ends,
        "gtin": cells.number(*headers("ean", "upc")),
        "quantity": cell("quantity"),
        "availability": pl.when(is_no(cell("orderable")))
        .then(OUT_OF_STOCK)
        .otherwise(by_quantity(cell("quantity"), sold_out)),
        **_prices(table, cell("gross"), cell("net"), cell("price"), cell("amount"), cell("percent")),
    }
    _report_unknown_discounts(cells)
    return Rows(
        with_pairs(frame, features),
        product=key,
        sku=key,
        lacks_id=lacking(ids, key.is_not_null()),
        fields=fields,
        attributes=[
            Attribute(pl.col("_names"), pl.col("_values"), of_sku=False),
            Attribute(
                pl.lit("condition"),
                pl.coalesce(cell("condition"), pl.when(is_condition).then(cell("state"))),
                of_sku=False,
            ),
            Attribute(pl.lit("mpn"), cell("mpn"), of_sku=False),
        ],
        free_sales=True,
        used=cells.used,
    )


def _features(texts: pl.Series) -> pl.DataFrame:
    """A row for each `Name:Value:Position`."""
    text = pl.col(texts.name)
    if texts.str.contains("[,;|]").any():
        has_positions = text.str.contains(r":[^:]*:[0-9]+(?:[:,;|]|$)")
        unplaced = pl.when(~has_positions).then(text).str.extract_all("[^,;|]+")
        items = pl.coalesce(unplaced, text.str.extract_all(_FEATURE))
    else:
        items = text.str.split(",")
    parts = pl.col("text").str.splitn(":", 3).struct.rename_fields(["name", "value", "position"])
    return each_of(texts.to_frame().select(items).to_series()).with_columns(parts).unnest("text").drop_nulls("value")


def _report_unknown_discounts(cells: Cells) -> None:
    frame = cells.table.frame
    unread = [
        header
        for header, name in zip(cells.table.header, frame.columns, strict=False)
        if name not in cells.used and _DISCOUNT.search(name) and not re.search(_FLAG, header)
        if frame.select(above_zero(pl.col(name)).any()).item()
    ]
    if unread:
        cells.table.findings.notes.append(
            f"Columns that seem to hold a discount were not read: {examples(unread)}. "
            "Name them as PrestaShop's template does: Discount amount, Discount percent, Discount from, Discount to."
        )


def _prices(
    table: Table, gross: pl.Expr, net: pl.Expr, unsaid: pl.Expr, amount: pl.Expr, percent: pl.Expr
) -> dict[str, pl.Expr]:
    """PrestaShop prefers a discount's amount, which includes tax, and so cannot be taken from a price without."""
    if gross is not NO_TEXT and net is not NO_TEXT:  # of the two, scripts fill the unused one with 0
        gross = pl.when(~(gross.str.contains("^[0.,]+$") & above_zero(net)).fill_null(False)).then(gross)
    is_net = gross.is_null() & pl.coalesce(net, unsaid).is_not_null()
    has_amount, has_percent = (above_zero(text).fill_null(False) for text in (amount, percent))
    by_percent = has_percent & (is_net | ~has_amount)
    notes = {
        "The file has prices without tax, and no tax rate. They were loaded as they stand.": is_net & net.is_not_null(),
        "The file does not say whether its prices include tax. They were loaded as they stand.": is_net & net.is_null(),
        "Where a price without tax has both discounts, the percentage was taken, since the amount includes tax.": (
            is_net & has_amount & has_percent
        ),
        "A discount's amount includes tax, but was taken as it stands from a price without tax.": (
            is_net & has_amount & ~has_percent
        ),
    }
    table.findings.notes += [note for note, applies in notes.items() if table.frame.select(applies.any()).item()]
    return {
        "price": pl.coalesce(gross, net, unsaid),
        "discount": pl.when(~by_percent).then(amount),
        "discount_percent": pl.when(by_percent | ~has_amount).then(percent),
    }


FORMATS = [Format("prestashop_csv", Table, _recognises, _rows)]
