import pytest

from tests.catalog.feeds import delimited, item, json_lines, mapped, rss, shopify_product, woo_product

A, B, C = (f"https://cdn.example/w_1,h_2/{name}.jpg" for name in "cab")


def sources(*urls):
    return [{"src": url} for url in urls]


def gid(kind, number):
    return f"gid://shopify/{kind}/{number}"


def store_product(id, **more):
    return {"id": id, "name": "Mug", "type": "simple", "prices": {"price": "500", "currency_minor_unit": 2}, **more}


FEEDS = {
    "shopify_csv": delimited(
        ["Handle", "Title", "Option1 Value", "Variant Price", "Image Src", "Variant Image"],
        ["1", "Mug", "S", "5", A, C],
        ["1", "", "M", "5", "", A],
        ["2", "Cup", "S", "5", "", ""],
        ["1", "", "", "", B, ""],
    ),
    "shopify_json": [shopify_product(1, "5", "6", images=sources(A, B, C)), shopify_product(2, images=[])],
    "shopify_bulk": json_lines(
        {"id": gid("Product", 1), "title": "Mug", "featuredMedia": {"preview": {"image": {"url": A}}}},
        {"id": gid("Product", 2), "title": "Cup"},
        {"id": gid("ProductVariant", 5), "price": "5", "image": {"url": C}, "__parentId": gid("Product", 1)},
        *(
            {"id": gid(kind, 7), "preview": {"image": {"url": url}}, "__parentId": gid("Product", 1)}
            for kind, url in (("MediaImage", A), ("Video", "https://cdn.example/still.jpg"), ("MediaImage", B))
        ),
    ),
    "woocommerce_csv": delimited(
        ["ID", "Type", "Name", "Regular price", "Parent", "Images"],
        ["3", "variation", "Mug S", "5", "id:1", C.replace(",", "\\,")],
        ["1", "variable", "Mug", "", "", ", ".join(url.replace(",", "\\,") for url in (A, B))],
        ["2", "simple", "Cup", "5", "", ""],
    ),
    "woocommerce_json": [
        woo_product(1, type="variable", variations=[3], images=sources(A, B)),
        woo_product(2),
        woo_product(3, type="variation", parent_id=1, image={"src": C}),
    ],
    "woocommerce_inline": [
        woo_product(1, type="variable", variations=[{"id": 3, "price": "5", "image": {"src": C}}], images=[A, B]),
        woo_product(2),
    ],
    "woocommerce_trimmed": [
        woo_product(1, type="variable", variations=[{"id": 3, "image": C}], main_image=A, all_images=f"{A}; {B}"),
        woo_product(2, main_image="", all_images=""),
    ],
    "woocommerce_store": [store_product(1, images=sources(A, B, C)), store_product(2)],
    "google_text": delimited(
        ["id", "item_group_id", "title", "price", "image_link", "additional_image_link", "additional_image_link"],
        ["3", "1", "Mug", "5", A, f"{B},{A}", ""],
        ["2", "", "Cup", "5", "", "", ""],
        ["4", "1", "Mug", "5", A, "", C],
    ),
    "google_text_numbered": delimited(
        ["id", "title", "price", "image_link", "image_link", "image_link_3"],
        ["1", "Mug", "5", A, B, C],
        ["2", "Cup", "5", "", "", ""],
    ),
    "google_xml_repeated": rss(
        item(1, more="".join(f"<g:image_link>{url}</g:image_link>" for url in (A, B, C))), item(2)
    ),
    "google_xml_listed": rss(
        item(1, more=f"<g:image_link>{A}</g:image_link><g:additional_image_link>{B},{C}</g:additional_image_link>"),
        item(2),
    ),
    "google_xml": rss(
        item(
            1,
            more="".join(
                f"<g:{k}image_link>{v}</g:{k}image_link>" for k, v in (("additional_", B), ("", A), ("additional_", C))
            ),
        ),
        item(2),
    ),
}


@pytest.mark.parametrize("name", FEEDS)
def test_a_product_has_each_image_once_in_the_sources_order_and_its_variants_after_its_own(name):
    result = mapped(FEEDS[name], batch_size=1)
    assert result.products.select("image_url", "images").rows() == [(A, [A, B, C]), (None, None)]


@pytest.mark.parametrize("separator", [",", ";", " | ", " ", "\n"])
def test_a_mapped_cell_is_split_between_its_urls(separator):
    feed = delimited(["no", "pictures"], ["1", separator.join([A, B])], ["2", "a b.jpg;c.jpg"])
    result = mapped(feed, columns={"id": "no", "images": "pictures"})
    assert result.products.select("image_url", "images").rows() == [(A, [A, B]), ("a b.jpg", ["a b.jpg", "c.jpg"])]


def test_a_record_that_a_later_one_replaces_leaves_no_image():
    feed = delimited(["id", "title", "price", "image_link"], ["1", "Mug", "5", A], ["1", "Mug", "5", B])
    assert mapped(feed).product("1")["images"] == [B]


def test_a_variation_whose_attributes_are_an_object_has_them_as_options():
    variation = {"id": 3, "price": "5", "attributes": {"attribute_pa_color": "red", "Size": 42, "Fit": ""}}
    result = mapped([woo_product(1, type="variable", variations=[variation])])
    assert result.sku("3")["options"] == "red / 42"
    assert result.attributes.select("name", "value").rows() == [("Size", "42"), ("color", "red")]
