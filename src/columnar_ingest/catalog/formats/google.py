"""Google Merchant Center's attributes, in RSS, Atom or delimited text."""

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows, clean, joined, whole
from columnar_ingest.catalog.syntax.base import Table
from columnar_ingest.catalog.values import CODES

# Merchant Center used to take attribute names in the language of the target country, and such feeds live on.
_NAMES = {
    "id": "id,identifiant,offer_id",
    "item_group_id": "item_group_id,Artikelgruppe,Produktgruppe,identifiant de groupe",
    "title": "title,Titel,titre,título,titolo,tytuł",
    "description": "description,summary,content,Beschreibung,descripción,descrizione,descrição,beschrijving,opis",
    "link": "link,lien,enlace,url",
    "image_link": "image_link,image_url,Bildlink,bild_url,lien image,enlace imagen,link immagine,afbeeldingslink",
    "brand": "brand,Marke,marque,marca,merk,marka",
    "product_type": "product_type,Produkttyp,catégorie,tipo de producto",
    "google_product_category": "google_product_category,Google Produktkategorie",
    "price": "price,Preis,prix,precio,prezzo,preço,prijs,cena",
    "sale_price": "sale_price,Sonderangebotspreis,prix soldé,precio de oferta,prezzo scontato,preço promocional",
    "sale_price_effective_date": "sale_price_effective_date,Sonderangebotszeitraum,période de validité du prix soldé",
    "currency": "currency,Währung,Waehrung,devise,moneda,valuta",
    "availability": "availability,Verfügbarkeit,Verfuegbarkeit,disponibilité,disponibilidad,disponibilità",
    "quantity": "quantity,sell_on_google_quantity,quantity_to_sell_on_facebook,Menge,quantité",
    "gtin": "gtin,ean,upc,isbn",
    "mpn": "mpn,référence fabricant",
    "condition": "condition,Zustand,état,estado,condizione",
    "color": "color,colour,Farbe,couleur,colore",
    "size": "size,Größe,Groesse,taille,talla,taglia",
    "material": "material,matière",
    "pattern": "pattern,Muster,motif",
    "gender": "gender,Geschlecht,sexe",
    "age_group": "age_group,Altersgruppe",
}
_OPTIONS = ("color", "size", "material", "pattern")
_ATTRIBUTES = (*_OPTIONS, "gender", "age_group", "condition", "mpn")


def _has(table: Table, name: str) -> bool:
    return table.has(*_NAMES[name].split(","))


def _recognises(table: Table) -> bool:
    return all(_has(table, name) for name in ("id", "title", "price"))


def _rows(table: Table) -> Rows:
    def column(name: str) -> pl.Expr:
        return table.column(*_NAMES[name].split(","))

    def amount(name: str) -> pl.Expr:
        # Generators append the currency even to a price that is missing.
        return pl.when(~column(name).str.contains(rf"^\s*(?:{CODES})\s*$")).then(column(name))

    item, sale = clean(column("id")), amount("sale_price")
    # The slash between the two moments is the one that a whole date follows.
    period = column("sale_price_effective_date").str.extract_groups(
        r"^\s*(?P<starts>|.{8,}?|.*)\s*(?:/\s*(?P<ends>[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9].*)?)?\s*$"
    )
    return Rows(
        table.frame,
        product=pl.coalesce(clean(column("item_group_id")), item),
        sku=item,
        fields={
            "title": column("title"),
            "description": column("description"),
            "brand": column("brand"),
            "category": pl.coalesce(clean(column("product_type")), column("google_product_category")),
            "url": column("link"),
            "image_url": column("image_link"),
            "code": pl.coalesce(clean(table.column("sku")), column("mpn")),
            "options": joined(*map(column, _OPTIONS)),
            "price": amount("price"),
            # Google refuses a price of zero, so generators write one to mean "no sale".
            "sale_price": pl.when(~sale.str.contains(r"^[^0-9]*0[^1-9]*$")).then(sale),
            "sale_starts": period.struct.field("starts"),
            "sale_ends": period.struct.field("ends"),
            "currency": column("currency"),
            "gtin": whole(column("gtin")),
            "availability": column("availability"),
            # Not in the specification, so "10+" is no fault of the item.
            "quantity": column("quantity").str.extract(r"^\s*(-?[0-9][0-9.,\s]{0,15})$"),
        },
        attributes=[Attribute(pl.lit(name), column(name), of_sku=True) for name in _ATTRIBUTES if _has(table, name)],
    )


FORMATS = [Format("google", Table, _recognises, _rows)]
