from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from columnar_ingest.catalog.syntax.base import Findings
from columnar_ingest.catalog.syntax.xml import read_xml
from columnar_ingest.errors import InputError, LimitError
from columnar_ingest.testing import Origin
from tests.catalog.feeds import item, mapped, rss


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Caf&eacute; &amp; cr&#232;me", "Café & crème"),
        ("Salt & pepper?a=1&copy=2", "Salt & pepper?a=1&copy=2"),
        ("a\x1db", "ab"),
        ("one<br>two", "onetwo"),
        ("size < 5", "size < 5"),
        ("half &#55357; null &#0;", "half \ufffd null \ufffd"),
        ("& <![CDATA[&eacute; </item> <b>]]><!-- <item> -->", "& &eacute; </item> <b>"),
    ],
)
def test_ill_formed_xml_loads_whole_with_a_note(written, read):
    result = mapped(rss(item(1, title=written), item(2, "6")))
    assert (result.product("1")["title"], result.prices, result.verdict) == (read, {"1": "5", "2": "6"}, "complete")
    assert "not well-formed" in result.notes


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("a\r\nb", "a\nb"),
        ("\r\n a\r\n", "a"),
        ("<![CDATA[a\r\nb]]>", "a\nb"),
        ("a<b>\r\n</b>b", "a\nb"),
        ("a&#13;\r\nb", "a\r\nb"),
        (f"{'a' * 999}\r\nb", f"{'a' * 999}\nb"),
    ],
)
def test_windows_line_ends_are_line_feeds(written, read):
    feed = f'<shop>\r\n<offer\r\n note="x\r\ny">\r\n<name>{written}</name>\r\n</offer>\r\n</shop>\r\n'
    table = read_xml(feed.encode(), findings := Findings(), "offer")
    assert (table.frame.row(0)[:2], findings.notes) == ((read, "x\ny"), [])


@pytest.mark.parametrize("stray", [">", "-> ", "< ", ">>"])
def test_a_bracket_before_the_first_tag_of_the_records_moves_no_value(stray):
    feed = f"<shop><offers>{stray}<offer><id>1</id></offer><offer><id>2</id></offer></offers></shop>"
    assert read_xml(feed.encode(), Findings(), "offers.offer").frame["id"].to_list() == ["1", "2"]


PIECES = st.one_of(
    st.text("a é<>&\"'\n]", max_size=6).map(escape),
    st.text("a<>&/", max_size=6).map("<![CDATA[{}]]>".format),
    st.sampled_from(["<b>x</b>", "<br/>", "<!-- c -->", "&#233;", "&quot;", "\r\n"]),
)


@settings(max_examples=30)
@given(st.lists(st.lists(PIECES, max_size=4).map("".join), min_size=1, max_size=4))
def test_the_lenient_reader_agrees_with_the_strict_one(texts):
    feed = rss(*(item(n, more=f"<description>{text}</description>") for n, text in enumerate(texts)))
    strict, lenient = mapped(feed), mapped(feed.replace("<channel>", "<channel>&"))
    assert (bool(strict.notes), bool(lenient.notes)) == (False, True)
    assert strict.content() == lenient.content()


@pytest.mark.parametrize("spoil", ["", "&"])
def test_atom_links_and_googles_own_fields_come_first(spoil):
    entry = "<id>urn:1</id><x:id>1</x:id>" if not spoil else "<id>urn:1</id><g:id>1</g:id>"
    entry += '<title>Mug</title><link rel="self" href="no"/><link href="https://a.example/?a&amp;b"/>'
    entry += "<summary>Text</summary><g:price>5</g:price><g:price>6</g:price>"
    names = 'xmlns="http://www.w3.org/2005/Atom" xmlns:g="{0}" xmlns:x="{0}"'.format("http://base.google.com/ns/1.0")
    result = mapped(f"<feed {names}>{spoil}<entry>{entry}</entry></feed>")
    assert result.products.select("external_id", "url", "description").rows() == [
        ("1", "https://a.example/?a&b", "Text")
    ]
    assert result.prices == {"1": "5"}


@pytest.mark.parametrize(
    ("before", "ids"),
    [("<item>", []), ("2.50", ["1"]), ("EUR]]>", ["1"]), ("</channel>", ["1", "2"]), ("rss>\n", ["1", "2"])],
)
def test_cut_xml_is_short_and_keeps_its_whole_items(before, ids):
    feed = rss(item(1), item(2, "<![CDATA[12.50 EUR]]>"))
    result = mapped(feed[: feed.index(before)])
    assert (result.ids, result.verdict) == (ids, "short")
    assert "cut off" in result.reasons


def test_an_element_that_is_never_closed_rejects_its_item_alone():
    result = mapped(rss("<g:id>1</g:id><title>Mug</title><g:price>5", item(2)))
    assert (result.ids, result.rejects.row(0)) == (["2"], ("1", "g:price", "<g:price>", "the element is never closed"))


def test_entities_are_never_fetched_or_expanded(tmp_path):
    (tmp_path / "private").write_text("private")
    with Origin({"/*": "fetched"}) as origin:
        entities = f'<!ENTITY a SYSTEM "{(tmp_path / "private").as_uri()}"><!ENTITY b SYSTEM "{origin.url}/b">'
        doctype = f'<!DOCTYPE rss SYSTEM "{origin.url}/dtd" [{entities}<!ENTITY c "lol"><!ENTITY d "&c;&c;">]>\n<rss'
        result = mapped(rss(item(1, title="&a; &b; &d;")).replace("<rss", doctype))
    assert (result.product("1")["title"], origin.requests, result.verdict) == ("&a; &b; &d;", [], "complete")
    assert "DOCTYPE" in result.notes


def test_endless_kinds_of_field_are_refused():
    with pytest.raises(LimitError, match="1,000 different fields"):
        mapped(rss(item(1, more="".join(f"<f{n}>x</f{n}>" for n in range(1001)))))


@pytest.mark.parametrize("title", ["Mug", "Mug & cup"])
def test_items_are_found_in_a_wrapper_or_under_a_prefix(title):
    wrapped = rss(item(1, title=title)).replace("<item>", "<items><item>").replace("</item>", "</item></items>")
    prefixed = rss(item(1, title=title)).replace("item>", "a:entry>").replace("<rss", '<rss xmlns:a="urn:a"')
    assert mapped(wrapped).ids == mapped(prefixed).ids == ["1"]


def test_products_that_are_not_items_do_not_pass_for_an_empty_feed():
    with pytest.raises(InputError, match="no <item> or <entry>"):
        mapped(rss(item(1)).replace("item>", "product>"))


def test_a_feed_whose_prices_are_all_empty_is_recognised_without_a_namespace():
    assert mapped(rss(item(1, "")).replace("g:id", "id").replace("g:price", "price")).prices == {"1": None}


@pytest.mark.parametrize("spoil", ["", "&"])
def test_of_a_structured_title_only_the_content_is_its_text(spoil):
    inner = "<g:digital_source_type>default</g:digital_source_type><g:content>Mug</g:content>"
    feed = rss(item(1, more=f"{spoil}<g:structured_title>{inner}</g:structured_title>"))
    assert read_xml(feed.encode(), Findings()).frame["structuredtitle"].item() == "Mug"


@pytest.mark.parametrize("root", ["SHOP", "products"])
def test_xml_of_another_format_is_answered_with_its_fields_and_the_url_is_not_blamed(root):
    with pytest.raises(InputError, match="'d'") as refusal:
        mapped(f'<?xml version="1.0"?><!-- <a> --><!DOCTYPE x><{root}><o><d><![CDATA[<html>]]></d></o></{root}>')
    assert "url" not in str(refusal.value)


def test_an_error_in_xml_is_quoted():
    with pytest.raises(InputError, match=r"AccessDenied.*`url`"):
        mapped("<Error><Code>AccessDenied</Code></Error>")


def test_a_field_that_is_always_empty_hides_no_other_name_for_it():
    assert mapped(rss(item(1, more="<g:gtin/><g:ean>007</g:ean>"))).sku("1")["gtin"] == "007"


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("a &amp;lt; b &lt; c", "a &lt; b < c"),
        ("&#38;lt; &amp;#38;", "&lt; &#38;"),
        ("<![CDATA[&lt; & ]]>&lt;", "&lt; & <"),
        ("\u2003&#32;é\u00a0", "é"),
    ],
)
def test_an_entity_is_resolved_once_and_never_in_cdata(written, read):
    table = read_xml(f"<all><p><v>{written}</v><w>plain</w></p></all>".encode(), Findings(), "p")
    assert (table.frame.select("v", "w").rows(), table.findings.notes) == ([(read, "plain")], [])


@pytest.mark.parametrize("block", [1, 2**20])
@pytest.mark.parametrize("opening", ["<description><![CDATA[a</description>", "<description>a <!-- b</description>"])
def test_a_section_that_never_ends_hides_no_items_in_silence(monkeypatch, block, opening):
    monkeypatch.setattr("columnar_ingest.catalog.syntax.xml._BLOCK", block)
    result = mapped(rss(item(1), item(2, more=opening), item(3)))
    assert (result.ids, result.verdict, "never ends" in result.reasons) == (["1"], "short", True)


def test_a_comment_that_never_ends_matters_only_before_an_item():
    feed = rss(item(1), item(2))
    assert mapped(feed.replace("</item>", "</item><!-- a", 1)).verdict == "short"
    assert mapped(feed + "<!-- cached at").content() == mapped(feed).content()


@pytest.mark.parametrize("block", [1, 2**20])
@pytest.mark.parametrize("start", ["", "<item ", "< item>"])
def test_an_item_that_has_lost_its_start_tag_makes_the_feed_short(monkeypatch, block, start):
    monkeypatch.setattr("columnar_ingest.catalog.syntax.xml._BLOCK", block)
    result = mapped(rss(item(1), item(2), item(3)).replace("<item><g:id>2", f"{start}<g:id>2"))
    assert (result.ids, result.verdict, "no start tag" in result.reasons) == (["1", "3"], "short", True)


def test_an_end_tag_that_comes_twice_loses_nothing():
    result = mapped(rss(item(1), item(2)).replace("</item>", "</item></item>"))
    assert (result.ids, result.verdict) == (["1", "2"], "complete")


@pytest.mark.parametrize("value", ["a<b", "up to < 5 kg", "<b>new</b>", "<5, >2"])
def test_an_attribute_with_a_bare_less_than_sign_is_read(value):
    text = f'<all><p id="1"/><p id="2" name="{value}"/><p id="3"><v>a<b <![CDATA[<i a="<">]]></v></p></all>'
    table = read_xml(text.encode(), Findings(), "p")
    assert table.frame.select("id", "name", "v").rows() == [
        ("1", None, None),
        ("2", value, None),
        ("3", None, 'a<b <i a="<">'),
    ]
    assert "not well-formed" in table.findings.notes[0]


def test_records_beside_the_list_that_was_guessed_are_not_left_out_in_silence():
    a, b, c = (f"<product><id>{n}</id></product>" for n in "abc")
    feed, columns = f"<all><men>{a}{b}</men><women>{c}</women></all>", {"id": "id"}
    guessed = mapped(feed, columns=columns)
    assert (guessed.ids, "outside <men>" in guessed.notes) == (["a", "b"], True)
    for records, ids in (("product", ["a", "b", "c"]), ("men.product", ["a", "b"])):
        named = mapped(feed, columns=columns, records=records)
        assert (named.ids, named.notes) == (ids, "")


@pytest.mark.parametrize(
    ("second", "ids", "verdict"),
    [("<![CDATA[cut", ["0", "3"], "short"), ("<![CDATA[<![CDATA[a]]>]]>", [*"0123"], "complete")],
)
def test_a_cdata_section_that_runs_into_the_next_item_gives_neither_its_values(second, ids, verdict):
    texts = ["<![CDATA[a]]>", second, "<![CDATA[c]]>", "d"]
    result = mapped(rss(*(item(n, more=f"<description>{text}</description>") for n, text in enumerate(texts))))
    assert (result.products["external_id"].to_list(), result.verdict) == (ids, verdict)
