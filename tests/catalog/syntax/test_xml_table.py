from xml.etree import ElementTree
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from columnar_ingest.catalog.syntax.base import Findings
from columnar_ingest.catalog.syntax.xml import read_xml
from columnar_ingest.catalog.syntax.xml_table import XmlTable

GOODS = b"""<export><groups><item id="g" name="Cups"/></groups><goods>
<item id="1" note="a > b"><id>x</id><sizes><size no="1"><cost>5</cost></size><size/><size><cost>7</cost></size></sizes>
<param name="Colour">red</param><param name="Fit">slim</param></item>
<item id='2'><param name="fit">wide</param></item></goods></export>"""


def test_paths_reach_attributes_and_nested_and_repeated_elements():
    table = read_xml(GOODS, Findings())
    assert (table.record, table.findings.notes) == ("item", [])
    assert table.frame.select(table.column("@id"), table.column("id"), table.column("note")).rows() == [
        ("1", "x", "a > b"),
        ("2", None, None),
    ]
    assert table.every("sizes/size/cost").to_list() == [["5", "7"], None]
    assert table.every("sizes/size/cost", per="sizes/size").to_list() == [["5", None, "7"], None]
    assert table.every("param[@name=Fit]").to_list() == [["slim"], ["wide"]]
    assert XmlTable.united([table, table]).every("param").to_list() == [["red", "slim"], ["wide"]] * 2


def test_records_are_named_by_their_path():
    table = read_xml(GOODS, Findings(), "export.groups.item")
    assert table.frame.select(table.column("name")).rows() == [("Cups",)]


TEXTS = st.lists(
    st.one_of(
        st.text("a é<>&\"'\n]", max_size=5).map(escape),
        st.sampled_from(["</p><p>", "<!--", "a]]", "&amp;", ""]).map("<![CDATA[{}]]>".format),
        st.sampled_from(["<b>x</b>", "<br/>", "<!-- </p><p> <![CDATA[ -->", "&#233;", "\r\n", "<?x y?>", "<i a='>'/>"]),
        st.just("<p><v>1</v></p><p/>"),
    ),
    max_size=4,
).map("".join)


@settings(max_examples=40)
@given(st.lists(st.lists(TEXTS, max_size=3), min_size=1, max_size=4), st.sampled_from([1, 2**20]))
def test_well_formed_xml_reads_as_a_strict_parser_reads_it_in_blocks_of_any_size(records, block):
    text = "<all>{}</all>".format("".join("<p>{}</p>".format("".join(map("<v>{}</v>".format, r))) for r in records))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("columnar_ingest.catalog.syntax.xml._BLOCK", block)
        table = read_xml(text.encode(), Findings(), "p")
    strict = [["".join(v.itertext()).strip() or None for v in p] or None for p in ElementTree.fromstring(text)]
    assert (table.every("v", per="v").to_list(), table.findings.notes, table.findings.cut) == (strict, [], False)
