"""PrestaShop's import template and its catalogue's export: a row is a product and its one SKU."""

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows, references, unguarded, whole
from columnar_ingest.catalog.formats.parts import (
    BACKORDER,
    OUT_OF_STOCK,
    Cells,
    above_zero,
    by_quantity,
    each_of,
    first_item,
    is_no,
    with_pairs,
)
from columnar_ingest.catalog.syntax.base import NO_TEXT, Table, plain_name
from columnar_ingest.errors import InputError

# The importer has its columns chosen by hand, so files name them as the admin's language does. A hint in brackets,
# such as (0/1), may follow any name.
_NAMES = {
    "id": "Product ID|ID|id_product|ID produit|ID del producto|ID producto|Artikel-ID|ID prodotto",
    "active": "Active|Actif|Activo|Activado|Aktiv|Attivo|Ativo|Actief|Aktywny|Aktivní|Status|État|Estado|Stato",
    "name": "Name|Nom|Nombre|Nome|Naam|Nazwa|Název",
    "categories": "Categories|Category|Catégorie|Categorías|Categoría|Kategorien|Kategorie|Categorie|Categorieën",
    "net": "Price tax excluded|Price (tax excl.)|Base price|price_tex|Prix HT|Prix hors taxes|Montant HT"
    "|Precio sin IVA|Precio impuestos excluidos|Precio (imp. excl.)|Preis zzgl. MwSt.|Preis (netto)|Nettopreis"
    "|Prezzo tasse escluse|Prezzo IVA esclusa|Preço sem IVA|Prijs excl. BTW|Cena netto|Cena bez podatku|Cena bez DPH",
    "gross": "Price tax included|Price (tax incl.)|Final price|price_tin|Prix TTC|Montant TTC|Precio con IVA"
    "|Precio impuestos incluidos|Precio (imp. incl.)|Preis inkl. MwSt.|Preis (brutto)|Bruttopreis|Prezzo tasse incluse"
    "|Prezzo IVA inclusa|Preço com IVA|Prijs incl. BTW|Cena brutto|Cena zawiera podatek|Cena s DPH",
    "price": "Price|Prix|Precio|Preis|Prezzo|Preço|Prijs|Cena",
    "amount": "Discount amount|reduction_price|Montant de la remise|Montant de la réduction|Valor del descuento"
    "|Importe del descuento|Importe de descuento|Rabattbetrag|Importo sconto|Valor do desconto|Kortingsbedrag"
    "|Wartość rabatu",
    "percent": "Discount percent|reduction_percent|Pourcentage de réduction|Pourcentage de la remise"
    "|Porcentaje de descuento|Rabatt in Prozent|Percentuale sconto|Percentagem de desconto|Kortingspercentage"
    "|Procent rabatu",
    "from": "Discount from|reduction_from|Réduction de|Réduction du|Descuento desde|Rabatt von|Sconto dal"
    "|Desconto desde|Korting vanaf|Rabat od dnia",
    "to": "Discount to|reduction_to|Réduction à|Réduction au|Descuento hasta|Rabatt bis|Sconto al|Desconto até"
    "|Korting tot|Rabat do dnia",
    "reference": "Reference|Référence|Referencia|Nº de referencia|Artikel-Nr.|Riferimento|Referentie|Indeks",
    "brand": "Manufacturer|Brand|Fabricant|Marque|Fabricante|Marca|Hersteller|Marke|Produttore|Merk|Producent|Marka",
    "ean": "EAN13|EAN",
    "upc": "UPC",
    "mpn": "MPN",
    "quantity": "Quantity|Quantité|Cantidad|Menge|Quantità|Quantidade|Aantal|Ilość|Množství",
    "visibility": "Visibility|Visibilité|Visibilidad|Sichtbarkeit|Visibilità|Widoczność",
    "summary": "Summary|Short description|Résumé|Récapitulatif|Description courte|Resumen|Descripción corta"
    "|Kurzbeschreibung|Riepilogo|Podsumowanie",
    "description": "Description|Descripción|Beschreibung|Descrizione|Descrição|Beschrijving|Opis|Popis",
    "tags": "Tags|Mots-clés|Etiquetas|Tag|Tagi",
    "orderable": "Available for order|Disponible à la commande|Disponible para pedidos|Bestellbar",
    "images": "Image URLs|Image URL|Images|Image|URL des images|URLs des images|URL de las imágenes"
    "|URLs de las imágenes|Imagen|Bild-URLs|URL immagini|URLs das imagens|Adresy URL zdjęcia",
    "features": "Feature|Features|Caractéristique|Característica|Eigenschaft|Caratteristica|Cecha",
    "condition": "Condition|Condición|Zustand|Condizione",
    "backorders": "Out of stock action|Out of stock|Action when out of stock|Action en cas de rupture de stock",
}
_MEANINGS = {plain_name(name): meaning for meaning, names in _NAMES.items() for name in names.split("|")}
_HINTS = ("(0/1)", "(x,y,z", "(0 = ", "(yyyy-mm-dd)")
_OWN_PRICES = {"pricetaxexcluded", "pricetaxincluded", "pricetaxexcl", "pricetaxincl", "pricetex", "pricetin"}


def _columns(table: Table) -> dict[str, str]:
    """The header for each meaning."""
    meanings = (
        (_MEANINGS.get(plain_name(name)) or _MEANINGS.get(plain_name(name.partition("(")[0])), name)
        for name in reversed(table.header)
    )
    return {meaning: name for meaning, name in meanings if meaning}


def _recognises(table: Table) -> bool:
    """The templates for categories and brands have the same hints, but no price."""
    found = _columns(table)
    if "name" not in found or not found.keys() & {"net", "gross", "price"}:
        return False
    hints = sum(any(hint in name.lower() for hint in _HINTS) for name in table.header)
    marks = sum(table.has(name) for name in ("Active (0/1)", "Tax rules ID", "URL rewritten", "Supplier reference #"))
    prices = len(_OWN_PRICES.intersection(table.frame.columns))
    return hints + marks + prices + found["name"].endswith("*") >= 2


def _rows(table: Table) -> Rows:
    found, cells = _columns(table), Cells(table)

    def cell(*meanings: str) -> pl.Expr:
        return cells(*(found[meaning] for meaning in meanings if meaning in found))

    # A file that was written for import may have no ids yet.
    key = whole(cell("id")) if cell("id") is not NO_TEXT else unguarded(cell("reference"))
    if cell("id", "reference") is NO_TEXT:
        raise InputError("No row of the PrestaShop CSV has a Product ID or a Reference. Fill in one of them.")
    features = each_of(table.frame.with_columns(_text=cell("features"))["_text"].str.split(","))
    parts = pl.col("text").str.splitn(":", 3).struct.rename_fields(["name", "value", "position"])
    features = features.with_columns(parts).unnest("text").drop_nulls("value")
    sold_out = pl.when(whole(cell("backorders")) == "1").then(BACKORDER).otherwise(OUT_OF_STOCK)
    is_hidden = cell("visibility").str.to_lowercase() == "none"
    description, summary = (cells.raw(found[name]) if name in found else NO_TEXT for name in ("description", "summary"))
    fields = {
        "title": cell("name"),
        "description": pl.coalesce(description, summary),
        "brand": cell("brand"),
        "category": first_item(cell("categories"), ","),
        "status": pl.when(is_hidden & ~is_no(cell("active"))).then(pl.lit("unlisted")).otherwise(whole(cell("active"))),
        "images": references(cell("images")),
        "tags": cell("tags"),
        "code": unguarded(cell("reference")),
        "sale_starts": cell("from"),
        "sale_ends": cell("to"),
        "gtin": whole(cell("ean", "upc")),
        "quantity": cell("quantity"),
        "availability": pl.when(is_no(cell("orderable")))
        .then(OUT_OF_STOCK)
        .otherwise(by_quantity(cell("quantity"), sold_out)),
        **_prices(table, cell("gross"), cell("net", "price"), cell("amount"), cell("percent")),
    }
    return Rows(
        with_pairs(table.frame, features),
        product=key,
        sku=key,
        fields=fields,
        attributes=[
            Attribute(pl.col("_names"), pl.col("_values"), of_sku=False),
            *(Attribute(pl.lit(name), cell(name), of_sku=False) for name in ("condition", "mpn")),
        ],
        free_sales=True,
        used=cells.used,
    )


def _prices(table: Table, gross: pl.Expr, net: pl.Expr, amount: pl.Expr, percent: pl.Expr) -> dict[str, pl.Expr]:
    """PrestaShop prefers a discount's amount, which includes tax, and so cannot be taken from a price without."""
    is_net = gross.is_null() & net.is_not_null()
    has_amount, has_percent = (above_zero(text).fill_null(False) for text in (amount, percent))
    by_percent = has_percent & (is_net | ~has_amount)
    notes = {
        "The file has prices without tax, and no tax rate. They were loaded as they stand.": is_net,
        "Where a price without tax has both discounts, the percentage was taken, since the amount includes tax.": (
            is_net & has_amount & has_percent
        ),
        "A discount's amount includes tax, but was taken as it stands from a price without tax.": (
            is_net & has_amount & ~has_percent
        ),
    }
    table.findings.notes += [note for note, applies in notes.items() if table.frame.select(applies.any()).item()]
    return {
        "price": pl.coalesce(gross, net),
        "discount": pl.when(~by_percent).then(amount),
        "discount_percent": pl.when(by_percent | ~has_amount).then(percent),
    }


FORMATS = [Format("prestashop_csv", Table, _recognises, _rows)]
