"""WooCommerce's JSON: REST v3 and the Store API, with the variations beside their products or inside them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows, among_fields, clean, listed, references, word
from columnar_ingest.catalog.lists import has_values
from columnar_ingest.catalog.plans import computed, without_empty
from columnar_ingest.catalog.syntax.base import FAULT, NO_TEXT, examples
from columnar_ingest.catalog.syntax.json import SOURCE, Records
from columnar_ingest.catalog.words import without_entities
from columnar_ingest.reader.document import read_document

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
    "gallery": "images[*].src",
    "image": "image.src",
    "attributes": "attributes",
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
    "managed": "manage_stock",
    # Scripts that save a shop often reduce images to their URLs.
    "image_text": "image",
    "main_image": "main_image",
    "all_images": "all_images",
    # Before v3.
    "in_stock": "in_stock",
    "visible": "visible",
    "first_image": "image[0].src",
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
    "purchasable": "is_purchasable",
    "described": "variation",
}
# Plugins reshape these, and none decides what a product costs.
_IMAGES = ("image_url", "gallery", "image", "image_text", "main_image", "all_images", "first_image")
_OPTIONAL = (
    "brand",
    "category",
    "tags",
    "variations",
    "up",
    "managed",
    "purchasable",
    "described",
    "in_stock",
    "visible",
    "attributes",
    *_IMAGES,
)
_NUMERIC = ("charged", "regular", "regular_price", "sale", "quantity")
# What a variation inside its product does not need, or would only repeat.
_OF_PRODUCT = {"type", "title", "description", "summary", "url", "brand", "category", "tags", "variations"}
_OF_PRODUCT |= {"gallery", "parent", "up"}
# Older versions give a variation no type.
_IS_VARIATION = pl.col("type").str.ends_with("variation").fill_null(True)
_LACKS_OPTIONS = _IS_VARIATION & pl.col("names").is_null()
_OTHER_KEY = re.compile(r"(?!variations$)\w*[vV]aria(?:tion|nt)\w*", re.ASCII)
_NONE_TO_BUY = pl.lit("out_of_stock")


def _is_rest(records: Records) -> bool:
    return any(
        ("regular_price" in r and r.keys() & {"permalink", "stock_status", "type"})
        or (
            r.keys() >= {"id", "price", "permalink"}
            and ("stock_status" in r or r.get("type") in ("simple", "variable"))
        )
        for r in records.sample
    )


def _first(records: Records, key: str) -> object:
    return next((value for record in records.sample if (value := record.get(key))), None)


def _names_by_objects(records: Records) -> bool:
    """Whether the products' `variations` hold objects, and not bare ids."""
    return isinstance(first := _first(records, "variations"), list) and isinstance(first[0], dict)


def _filled(frame: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name) if frame[name].count() else NO_TEXT


def _rest_rows(records: Records) -> Rows:
    paths = _COMMON | _REST
    if _first(records, "name") is None and isinstance(_first(records, "title"), str):
        paths["title"] = "title"
    match _first(records, "categories"):
        case str():
            paths["category"] = "categories"
        case [str(), *_]:
            paths["category"] = "categories[0]"
    match _first(records, "tags"):
        case str() | [str(), *_]:
            paths["tags"] = "tags[*]"
    match _first(records, "images"):
        case str():
            paths["all_images"] = "images"
        case [str(), *_]:
            paths |= {"gallery": "images[*]", "image_url": "images[0]"}
    frame = _read(records, paths, values="options[*]")
    others = references(_filled(frame, "all_images"))
    source = pl.col(SOURCE) if any("/variations" in url for url in {*records.sources}) else NO_TEXT
    up = _filled(frame, "up").str.extract(r"/products/([0-9]+)")
    frame = _with_parents(frame, up, source.str.extract(r"/products/([0-9]+)/variations"))
    # PHP has false for no value.
    sale, starts, ends = (clean(_filled(frame, name)).replace("false", None) for name in ("sale", "starts", "ends"))
    # `price` was right when it was fetched, and may be a plugin's. Only a dated sale is worked out again.
    regular = clean(pl.col("regular_price"))
    dated = sale.is_not_null() & regular.is_not_null() & pl.coalesce(starts, ends).is_not_null()
    dated |= pl.col("charged").is_null() & regular.is_not_null()  # or one that was saved without `price`
    price = pl.when(dated).then(regular).otherwise("charged")
    stock = pl.coalesce("availability", "in_stock")
    is_variation = pl.col("is_variation")
    fields = {
        "image_url": pl.coalesce("image_url", clean(pl.col("main_image")), others.list.first()),
        "images": listed(
            pl.col("gallery"), others, *(_filled(frame, name) for name in ("image", "image_text", "first_image"))
        ),
        "price": price,
        "sale_price": pl.when(dated).then(sale),
        "sale_starts": _in_gmt(starts),
        "sale_ends": _in_gmt(ends),
        "sku_status": pl.when(is_variation).then(pl.coalesce("status", "visible")),
        "availability": pl.when(is_variation & clean(price).is_null()).then(_NONE_TO_BUY).otherwise(stock),
        # Each variation repeats the stock that they all draw on.
        "quantity": pl.when(pl.col("managed").ne_missing("parent")).then("quantity"),
    }
    if paths["category"] == "categories":
        frame = frame.with_columns(pl.col("category").str.replace(r"\s*(?:; |\||, ).*", ""))
    if isinstance(_first(records, "tags"), str):
        fields["tags"] = pl.col("tags").list.join(",").str.replace_all(r"[;|]", ",")
    return _rows(frame, fields)


def _in_gmt(moment: pl.Expr) -> pl.Expr:
    has_zone = moment.str.contains(r"(?i)(?:Z|UTC|GMT|:[0-9.]+\s*[+-][0-9:]+)$")
    return pl.when(has_zone).then(moment).otherwise(moment + "Z")


def _is_store(records: Records) -> bool:
    return any(isinstance(prices := r.get("prices"), dict) and "currency_minor_unit" in prices for r in records.sample)


def _store_rows(records: Records) -> Rows:
    frame = _read(records, _COMMON | _STORE, values="terms[*].name")
    if frame.select(_LACKS_OPTIONS.any()).item():
        frame = _with_attributes(frame, _options_in_parents(records))
    fields = {
        "images": listed(pl.col("gallery"), _filled(frame, "image")),
        "price": _major_units(pl.col("charged")),
        "regular_price": _major_units(pl.col("regular")),
        "availability": pl.when(_IS_VARIATION, purchasable="false")
        .then(_NONE_TO_BUY)
        .when(on_backorder="true")
        .then(pl.lit("backorder"))
        .otherwise("in_stock"),
    }
    return _rows(_with_parents(frame), fields)


def _options_in_parents(records: Records) -> pl.DataFrame:
    """A product lists the options of each variation by slug, and what each slug stands for among its own attributes."""
    options = records.read_children("variations[*].attributes", {"id": "$parent.id", "name": "name", "slug": "value"})
    owners = records.read_children("variations", {"id": "id", "product": "$parent.id"}).select("id", "product")
    paths = {"product": "$parent.id", "name": "name", "slug": "terms[*].slug", "term": "terms[*].name"}
    terms = records.read_children("attributes", paths).select(*paths).explode("slug", "term")
    options = options.join(owners, on="id", maintain_order="left")
    options = options.join(terms, on=["product", "name", "slug"], how="left", maintain_order="left")
    return options.select("id", "name", value=pl.coalesce("term", "slug"))


def _major_units(minor: pl.Expr) -> pl.Expr:
    decimals = pl.col("decimals").cast(pl.Int8, strict=False).fill_null(0).clip(0, 9)
    digits = clean(minor).str.zfill(decimals + 1)
    return pl.when(decimals > 0).then(digits.str.head(-decimals) + "." + digits.str.tail(decimals)).otherwise(minor)


def _read(records: Records, paths: Mapping[str, str], values: str) -> pl.DataFrame:
    """A row for each product and variation, with the `names` and `values` of its attributes."""
    nothing = pl.lit(None, pl.List(pl.String))
    frame = _with_variations(records, paths).with_columns(names=nothing, values=nothing, options=NO_TEXT)
    frame = _with_stated(frame, records, values)
    if _names_by_objects(records) and frame.select(_LACKS_OPTIONS.any()).item():
        # A variation that came as a record of its own may have them only where its product names it.
        stubs = {"id": "variations[*].id", "attributes": "variations[*].attributes"}
        named = records.read(stubs, optional=stubs, verbatim=["attributes"]).select(*stubs).explode(*stubs).drop_nulls()
        if named.height:
            frame = frame.join(named.unique("id", keep="last"), on="id", how="left", maintain_order="left")
            frame = _with_stated(frame, records, values)
    return frame


def _with_stated(frame: pl.DataFrame, records: Records, values: str) -> pl.DataFrame:
    """With what its column `attributes` says, which is JSON: a list, a text or an object."""
    # Most variations have the same attributes as many others.
    distinct = frame["attributes"].drop_nulls().unique()
    pairs = records.read_inside(distinct, {"name": "name", "option": "option", "all": values})
    pairs = pairs.select("attributes", "name", value=pl.coalesce("option", pl.col("all").list.join(", ")))
    frame = _with_attributes(frame, pairs)
    if "described" in frame and frame["described"].str.contains(":").any():
        frame = _with_attributes(frame, _described_options(frame.select("id", "described"), ","))
    elif (lacking := frame.select(pl.col("attributes").filter(_LACKS_OPTIONS)).to_series().drop_nulls().unique()).len():
        texts = [(text, value.replace("\0", "")) for text, value in _loaded(lacking, '"')]
        described = pl.DataFrame(texts, dict.fromkeys(("attributes", "described"), pl.String), orient="row")
        frame = _with_attributes(frame, _described_options(described, r",|;| \|"))
    if frame.select(_LACKS_OPTIONS.any()).item():
        frame = _with_attributes(frame, _keyed_options(distinct))
    return frame.drop("attributes")


def _loaded(texts: pl.Series, opening: str) -> Iterator[tuple[str, Any]]:
    """Each JSON text with that `opening`, and its value."""
    return ((text, read_document(text.encode())[0].load()) for text in texts.filter(texts.str.starts_with(opening)))


def _keyed_options(texts: pl.Series) -> pl.DataFrame:
    """Those of an object such as `{"attribute_pa_color": "red"}`, which is how WooCommerce's PHP holds them."""
    pairs = [
        (text, name, str(value))
        for text, options in _loaded(texts, "{")
        for name, value in options.items()
        if isinstance(value, str | int | float)
    ]
    frame = pl.DataFrame(pairs, dict.fromkeys(("attributes", "name", "value"), pl.String), orient="row")
    frame = frame.with_columns(pl.all().str.replace_all("\0", "")).remove(value="")
    return frame.with_columns(pl.col("name").str.strip_prefix("attribute_").str.strip_prefix("pa_"))


def _other_variations_key(records: Records) -> str | None:
    """Scripts that leave the ids in `variations` put the variations themselves under a name of their own."""
    for record in records.sample:
        for key, value in record.items():
            match value:
                case [{"id": _} as first, *_] if _OTHER_KEY.fullmatch(key) and first.keys() & {
                    "price",
                    "regular_price",
                    "prices",
                }:
                    return key
    return None


def _with_variations(records: Records, paths: Mapping[str, str]) -> pl.DataFrame:
    """A row for each record, and below it one for each variation inside it."""
    own, other = dict(paths), _other_variations_key(records)
    keys = [other] if other else []
    if _names_by_objects(records) and paths["variations"].endswith("[*]"):  # looking for ids among objects is slow
        del own["variations"]
        keys.append("variations")
    frame = _read_with(records, own, paths, keys)
    if keys and frame[FAULT].count():  # a fault in a variation that is then not used must not be its product's
        frame, keys = _read_with(records, own, paths, []), []
    frame = frame.with_columns(word(pl.col("type")))

    def lists_at(key: str) -> pl.DataFrame:
        return frame if key in keys else _read_with(records, {"id": "id"}, paths, [key])

    inside = {other: _inside(other, lists_at(other), records, None)} if other else {}
    came = pl.concat(part["id"] for part in (frame, *inside.values())).implode()
    named = frame.get_column("variations", default=None)
    if named is None or not named.drop_nulls().explode(empty_as_null=False).is_in(came).fill_null(False).all():
        inside["variations"] = _whole(
            _inside("variations", lists_at("variations"), records, named), came, records, paths
        )
    frame = frame.select("record", *own, SOURCE, FAULT)
    if not inside:
        return frame.drop("record")
    variations = (part.drop_nulls("parent").with_columns(type=pl.lit("variation")) for part in inside.values())
    return _by_record([frame, *variations])


def _by_record(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """The rows of all, in the order of their `record`. Column by column, so that only one is held twice."""
    order = pl.concat(part[["record"]] for part in parts).select(pl.arg_sort_by("record", maintain_order=True))
    filled = {name for part in parts for name in without_empty(part)[0].columns}

    def column(name: str, dtype: pl.DataType) -> pl.Series:
        if name not in filled:
            return pl.Series(name, dtype=dtype).clear(order.height)
        each = (part[name] if name in part else pl.Series(name, dtype=dtype).clear(part.height) for part in parts)
        return pl.concat(each, rechunk=True)[order["record"]]

    schema = {name: dtype for part in parts for name, dtype in part.schema.items() if name != "record"}
    return pl.DataFrame([column(name, dtype) for name, dtype in schema.items()])


def _read_with(records: Records, own: Mapping[str, str], paths: Mapping[str, str], keys: list[str]) -> pl.DataFrame:
    """Each `record`'s `own` paths, and the `paths` in its lists at `keys`, as lists named like `variations.id`."""
    inner = {
        f"{key}.{name}": f"{key}[*].{path}" for key in keys for name, path in paths.items() if name not in _OF_PRODUCT
    }
    wanted = {**own, **inner}

    def among(*names: str) -> list[str]:
        return [name for name in wanted if name.rpartition(".")[2] in names]

    found = records.read(wanted, optional=among(*_OPTIONAL), numeric=among(*_NUMERIC), verbatim=among("attributes"))
    return found.with_row_index("record")


def _inside(key: str, found: pl.DataFrame, records: Records, named: pl.Series | None) -> pl.DataFrame:
    """A row for each element of the records' lists at `key`, with the id by which it is only `named`, if it is."""
    own = {name.removeprefix(f"{key}."): name for name in found.columns if name.startswith(f"{key}.")}
    lists = found.select("record", SOURCE, FAULT, parent="id", **own)
    if named is None and lists["id"].drop_nulls().explode(empty_as_null=False).has_nulls():
        named = records.read({"named": f"{key}[*]"}, optional=["named"])["named"]
    lists = (lists if named is None else lists.with_columns(named=named)).drop_nulls("id")
    # A shop fills in few of the paths.
    names = [*own, "named"]
    filled = [name for name in names if name in lists and (name == "id" or has_values(lists[name]))]
    empty = dict.fromkeys((name for name in names if name not in filled), NO_TEXT)
    return lists.drop(*empty, strict=False).explode(filled, empty_as_null=False).with_columns(**empty)


def _whole(inline: pl.DataFrame, came: pl.Series, records: Records, paths: Mapping[str, str]) -> pl.DataFrame:
    """Scripts that save a shop often put each variation where the API has only its id."""
    # REST names a variation by a bare id, and the Store API by an object without prices.
    is_whole = pl.col("named").is_null() if paths["variations"].endswith("[*]") else pl.col("charged").is_not_null()
    inline = inline.remove(pl.coalesce("named", "id").is_in(came))
    if (absent := inline.remove(is_whole)["named"].drop_nulls()).len():
        records.findings.reasons.append(
            f"Products name {absent.len():,} variations that did not come ({examples(absent)}). "
            "A saved page of products never has them; the `woocommerce` client fetches them."
        )
    return inline.filter(is_whole)


def _described_options(frame: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Those of text such as `Color: Red, Length: 1,5 m`."""
    # The semicolon that ends an entity parts nothing.
    parts = pl.col("described").str.replace_all(r"(&[#\w]+;) ", "$1\x01")
    parts = parts.str.replace_all(rf"(?:{separator}) ((?:&[#\w]+;|[^,;|:])+: )", "\0$1")
    parts = parts.str.replace_all("\x01", " ").str.split("\0")
    pair = pl.col("described").str.extract_groups(r"^(?P<name>[^:]+):\s*(?P<value>.*)$")
    return frame.with_columns(parts).explode("described").with_columns(pair).unnest("described").drop_nulls()


def _with_attributes(frame: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """Gives `pairs`, each a key, a `name` and a `value`, to the rows with that key that have no attributes yet."""
    key = pairs.columns[0]
    pairs = pairs.drop_nulls("value").unique([key, "name"], keep="last", maintain_order=True)
    lists = without_entities(pairs, "name", "value").group_by(key).agg(more_names="name", more_values="value")
    lists = lists.with_columns(more_options=pl.col("more_values").list.join(" / "))
    frame = frame.join(lists, on=key, how="left", maintain_order="left")
    added = {name: f"more_{name}" for name in ("names", "values", "options")}
    return frame.with_columns(pl.coalesce(*pair) for pair in added.items()).drop(*added.values())


def _with_parents(frame: pl.DataFrame, *elsewhere: pl.Expr) -> pl.DataFrame:
    """With each row's `parent`, if it has one, and whether it `is_variation` of that."""
    parent = pl.coalesce(pl.col("parent").replace("0", None), *elsewhere)
    return computed(frame, parent, is_variation=_IS_VARIATION & parent.is_not_null())


def _rows(frame: pl.DataFrame, fields: dict[str, pl.Expr]) -> Rows:
    is_variation, key, parent = pl.col("is_variation"), pl.col("id"), pl.col("parent")
    if frame.select((key.str.ends_with(".0") | parent.str.ends_with(".0")).any()).item():  # from a data frame
        key, parent = key.str.strip_suffix(".0"), parent.str.strip_suffix(".0")
    is_sku = is_variation | ~pl.col("type").str.contains("^(variable|grouped)").fill_null(False)
    if frame.select((is_sku & ~is_variation).any()).item():
        is_sku &= is_variation | ~key.is_in(parent.filter(is_variation).implode()).fill_null(False)
    return Rows(
        without_entities(frame, "title", "brand", "category", "tags"),
        product=pl.when(is_variation).then(parent).otherwise(key),
        sku=key,
        is_product=~is_variation,
        is_sku=is_sku,
        fields={
            **among_fields(frame.columns),
            "description": pl.coalesce(pl.col("description").replace("", None), "summary"),
            "options": pl.when(is_variation).then("options"),
            **fields,
        },
        attributes=[Attribute(pl.col("names"), pl.col("values"), of_sku=is_variation)],
        decimal_separator=".",
        nested=True,
        free_sales=True,
        used=[*_COMMON.values(), *_REST.values(), *_STORE.values(), "attributes", "images", "categories", "tags"],
        has_variants=pl.col("type").str.starts_with("variable"),
    )


FORMATS = [
    Format("woocommerce_json", Records, _is_rest, _rest_rows, fallback=True),
    Format("woocommerce_store", Records, _is_store, _store_rows),
]
