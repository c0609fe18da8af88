from dataclasses import replace

from columnar_ingest.http import Cursor, LinkHeader, NextLink, Offset, PageNumber, Retry, fetch

QUICK = Retry(attempts=2, backoff=0)
OFFSET = Offset("offset", size_param="limit", size=10)
PAGES = PageNumber("page", size_param="limit", size=10)
CURSOR = Cursor("cursor", next="next_cursor", size_param="limit", size=10)
STYLES = {"offset": OFFSET, "pages": PAGES, "cursor": CURSOR, "next": NextLink("next"), "link": LinkHeader()}
COUNTED = {"records": "items", "total": "total", "record_id": "id", "retry": QUICK}


def fetched(requests, **options):
    """The finished fetch, and the ids of its records in raw order."""
    run = fetch(requests, **(COUNTED | options))
    return run, [record["id"] for page in sorted(run, key=lambda page: page.order) for record in page.records]


def at(start):
    """The request for the page that starts at that record, in any style of paging by tens."""
    return lambda request: (
        request.params.get("offset") == str(start)
        or request.params.get("page") == str(start // 10 + 1)
        or request.params.get("cursor") == f"c{start}"
    )


def edited(**fields):
    return lambda request, reply: replace(reply, body=reply.body | fields)


def thinned(keep):
    return lambda request, reply: replace(reply, body=reply.body | {"items": reply.body["items"][:keep]})


def by_group(request):
    return [] if "group" in request.params else [request.replace(params={"group": n}) for n in range(10)]
