"""A variant that is switched off stays a SKU, and is never in stock."""

from tests.catalog.feeds import mapped


def test_a_hidden_variant_of_bigcommerce_is_switched_off():
    result = mapped(
        "Item,ID,Name,Type,Inventory Tracking,Current Stock,Price,Is Visible\n"
        "Product,1,Tee,physical,variant,0,10,TRUE\nVariant,2,,,,3,,FALSE\nVariant,3,,,,3,,\n"
    )
    assert result.skus.select("status", "availability").rows() == [("disabled", "out_of_stock"), ("active", "in_stock")]


def test_a_mappings_words_for_on_and_off_need_no_note():
    feed = "id,state,stock\n1,live,yes\n2,Online,yes\n3,Deaktiviert,yes\n"
    result = mapped(feed, columns={"id": "id", "sku_status": "state", "availability": "stock"})
    assert (result.skus["availability"].to_list(), result.notes) == (["in_stock", "in_stock", "out_of_stock"], "")
