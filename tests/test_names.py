import re
from collections import Counter
from pathlib import Path

import columnar_ingest


def test_no_two_public_classes_of_the_library_have_one_name():
    source = "\n".join(file.read_text() for file in Path(columnar_ingest.__file__).parent.rglob("*.py"))
    names = Counter(re.findall(r"^class ([A-Z]\w*)", source, re.MULTILINE))

    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
