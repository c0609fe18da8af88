"""Google Merchant Center's attributes, in RSS, Atom or delimited text."""

import polars as pl

from columnar_ingest.catalog.formats.base import (
    EVERY_ROW,
    NO_LIST,
    Attribute,
    Format,
    Rows,
    clean,
    first_filled,
    joined,
    listed,
    references,
)
from columnar_ingest.catalog.formats.parts import Cells
from columnar_ingest.catalog.syntax.base import NO_TEXT, Table, examples, plain_name
from columnar_ingest.catalog.syntax.xml_table import XmlTable
from columnar_ingest.catalog.values import CODES
from columnar_ingest.errors import InputError

# Merchant Center used to take attribute names in the language of the target country, and such feeds live on.
_NAMES = {
    "id": "id,identifiant,offer_id",
    "item_group_id": "item_group_id,Artikelgruppe,Produktgruppe,identifiant de groupe",
    "title": "title,Titel,titre,título,titolo,tytuł",
    "description": "description,summary,content,Beschreibung,descripción,descrizione,descrição,beschrijving,opis",
    "structured_title": "structured_title,structured_title(digital_source_type:content),structured_title(content)",
    "structured_description": "structured_description,structured_description(digital_source_type:content),"
    "structured_description(content)",
    "link": "link,lien,enlace,url",
    "image_link": "image_link,image_url,Bildlink,bild_url,lien image,enlace imagen,link immagine,afbeeldingslink",
    "additional_image_link": "additional_image_link,additional_image_links,zusätzlicher Bildlink,"
    "lien image supplémentaire,enlace imagen adicional,link immagine aggiuntiva",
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
    return _has(table, "id") and _has(table, "price") and (_has(table, "title") or _has(table, "structured_title"))


def _rows(table: Table) -> Rows:
    def column(name: str) -> pl.Expr:
        return table.column(*_NAMES[name].split(","))

    def amount(name: str) -> pl.Expr:
        # Generators append the currency even to a price that is missing.
        return pl.when(~column(name).str.contains(rf"^\s*(?:{CODES})\s*$")).then(column(name))

    def text(name: str) -> pl.Expr:
        structured = column(f"structured_{name}")
        return column(name) if structured is NO_TEXT else pl.coalesce(clean(column(name)), _content(structured))

    if all(column(name) is NO_TEXT for name in ("title", "structured_title", "price")) and not table.findings.cut:
        raise InputError(
            "No item of the feed has a title or a price, as in a supplemental feed, which only amends another. "
            "Give the flow the primary feed."
        )
    item, group, options = clean(column("id")), clean(column("item_group_id")), joined(*map(column, _OPTIONS))
    # The slash between the two moments is the one that a whole date follows.
    period = column("sale_price_effective_date").str.extract_groups(
        r"^\s*(?P<starts>|.{8,}?|.*)\s*(?:/\s*(?P<ends>[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9].*)?)?\s*$"
    )
    main, further = _image_columns(table, "image_link"), _image_columns(table, "additional_image_link")
    first = next((name for name in map(plain_name, _NAMES["image_link"].split(",")) if name in main), None)
    images = [_images(table, name, header, skip=name == first) for name, header in (main | further).items()]
    return Rows(
        table.frame.with_columns(_images=listed(*images)),
        product=first_filled(group, item),
        sku=item,
        is_sku=EVERY_ROW if group is NO_TEXT else _not_parents(table, item, group, options),
        fields={
            "title": text("title"),
            "description": text("description"),
            "brand": column("brand"),
            "category": pl.coalesce(clean(column("product_type")), column("google_product_category")),
            "url": column("link"),
            "image_url": column("image_link"),
            "images": pl.col("_images"),
            "code": pl.coalesce(clean(table.column("sku")), column("mpn")),
            "options": options,
            "price": amount("price"),
            "sale_price": amount("sale_price"),
            "sale_starts": period.struct.field("starts"),
            "sale_ends": period.struct.field("ends"),
            "currency": column("currency"),
            "gtin": _first_gtin(table, Cells(table).number(column("gtin"))),
            "availability": column("availability"),
            # Not in the specification, so "10+" is no fault of the item.
            "quantity": column("quantity").str.extract(r"^\s*(-?[0-9][0-9.,\s]{0,15})$"),
        },
        attributes=[Attribute(pl.lit(name), column(name), of_sku=True) for name in _ATTRIBUTES if _has(table, name)],
        flat=True,
        used=main | further,
    )


def _images(table: Table, column: str, header: str, *, skip: bool) -> pl.Expr:
    """With `skip`, all but the first. A cell or an element may list several."""
    if not isinstance(table, XmlTable):
        return NO_LIST if skip else references(pl.col(column))
    cells = table.every(header).list.slice(int(skip))
    return references(pl.lit(cells.list.join("\0"))) if cells.list.len().sum() else NO_LIST


def _image_columns(table: Table, name: str) -> dict[str, str]:
    """With their headers. A text feed may repeat the column, perhaps with a number."""
    names = set(map(plain_name, _NAMES[name].split(",")))
    return {
        column: header
        for header, column in zip(table.header, table.frame.columns, strict=False)
        if plain_name(header).rstrip("0123456789") in names
    }


def _content(structured: pl.Expr) -> pl.Expr:
    """Text has `digital_source_type:content`, where the type may be empty and the content quoted."""
    content = clean(structured).str.replace(r'^(?i:"?(?:default|trained_algorithmic_media)?"?)\s*:\s*', "")
    quoted = content.str.extract(r'^"((?:[^"]|"")*)"$').str.replace_all('""', '"', literal=True)
    return pl.coalesce(quoted, content)


def _first_gtin(table: Table, gtins: pl.Expr) -> pl.Expr:
    if not table.frame.select(gtins.str.contains("[ ,-]").any()).item():
        return gtins
    first = gtins.str.extract(r"^([0-9][0-9 -]{6,}[0-9])\s*(?:,|$)").str.replace_all("[ -]", "")
    return pl.coalesce(first, gtins)


def _not_parents(table: Table, item: pl.Expr, group: pl.Expr, options: pl.Expr) -> pl.Expr:
    """Google wants no item for a product that has variants, but some generators send one, under the group's id.

    Others name a group after one of its variants. That one has options like its siblings, or names the group too.
    """
    items, groups = table.frame.select(item=item, group=group)
    variants = (groups != items).fill_null(False)
    if variants.all() or not (others := ~variants & items.is_in(groups.filter(variants).implode())).any():
        return EVERY_ROW
    variant, named = pl.lit(variants), pl.lit(others)
    plain = options.fill_null("") == ""
    is_parent = named & plain & (group.is_null() | item.is_in(group.filter(variant & ~plain).implode()))
    unclear = named & ~plain & group.is_null()
    for found, result in ((is_parent, "as products, not as SKUs"), (unclear, "as SKUs too, since they have options")):
        if (ids := table.frame.select(item.filter(found)).to_series()).len():
            table.findings.notes.append(
                f"{ids.len():,} items have the id of a group of other items ({examples(ids)}): they were read {result}."
            )
    return ~is_parent.fill_null(False)


FORMATS = [Format("google", Table, _recognises, _rows)]
