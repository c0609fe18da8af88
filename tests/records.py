"""A plain model of which records a path names, against which the fetch and the extraction are both tested."""

from columnar_ingest.paths import Elements, Path, Values, parse_path


def records_at(text, document):
    """None when the place that should hold them is absent, null or a scalar."""
    path = parse_path(text)
    wildcard = next((n for n, step in enumerate(path.steps) if isinstance(step, Elements | Values)), None)
    holder = Path(path.text, path.steps[:wildcard]).first(document)
    if not isinstance(holder, dict | list):
        return None
    if wildcard is not None and holder and isinstance(holder, list) != isinstance(path.steps[wildcard], Elements):
        return None
    found = (value if isinstance(value, list) else [value] for value in path.find(document))
    return [record for values in found for record in values if record is not None]
