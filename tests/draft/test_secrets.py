"""No credential reaches the file, and outside text stays text."""

import json
from base64 import b64encode

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from columnar_ingest.draft.python import Call, Code, Formatted, lines
from columnar_ingest.testing import Origin
from tests.draft.helpers import API, car, cars, draft, get, post
from tests.raw.helpers import entry

SECRET = "s3cr3t-0f-the-capture-91"
JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJtYWRlLXVwIn0.c2lnbmF0dXJl"
BODY = {"cars": cars(3)}


def stored(drafted):
    files = list(drafted.file.with_suffix(".store").rglob("*.parquet"))
    assert files
    return str([(pl.read_parquet(file).to_dicts(), pl.read_parquet_metadata(file)) for file in files])


@pytest.mark.parametrize(
    ("captured", "variable", "sent"),
    [
        (get("/cars", BODY, headers={"Authorization": f"Bearer {SECRET}"}), "ACME_TOKEN", "Bearer new-value"),
        (get("/cars", BODY, headers={"Authorization": f"Token token={SECRET}"}), "ACME_AUTHORIZATION", "new-value"),
        (get("/cars", BODY, headers={"X-Api-Key": SECRET}), "ACME_API_KEY", "new-value"),
        (get("/cars", BODY, headers={"X-Shop-Badge": SECRET}), "ACME_SHOP_BADGE", "new-value"),
        (get("/cars", BODY, headers={"Cookie": f"theme=dark; sid={SECRET}"}), "ACME_COOKIE", "new-value"),
        (get(f"/cars?apiKey={SECRET}", BODY), "ACME_API_KEY", "apiKey=new-value"),
        (get(f"/cars?sessionId={SECRET}", BODY), "ACME_SESSION_ID", "sessionId=new-value"),
        (get(f"/cars?t={JWT}", BODY), "ACME_T", "t=new-value"),
        (post("/cars", {"auth": {"accessToken": SECRET}}, BODY), "ACME_ACCESS_TOKEN", '"accessToken":"new-value"'),
        (post("/cars", f"zip=1&csrf={SECRET}", BODY), "ACME_CSRF", "csrf=new-value"),
        (post("/cars", f"zip=1&csrf={SECRET}%2b%3d", BODY), "ACME_CSRF", "csrf=new-value"),
        (post("/cars", f"action=cars&_ajax_nonce={SECRET}", BODY), "ACME_AJAX_NONCE", "_ajax_nonce=new-value"),
        (get(f"/cars?hash={SECRET}", BODY), "ACME_HASH", "hash=new-value"),
        (get(f"/cars?url=/a%3Fapi_key%3D{SECRET}", BODY), "ACME_API_KEY", "api_key%3Dnew-value"),
        (post("/cars", f"<ask><ApiKey>{SECRET}</ApiKey></ask>", BODY), "ACME_API_KEY", "<ApiKey>new-value<"),
        (post("/cars", f'--b\r\nname="_csrf_id"\r\n\r\n{SECRET}\r\n--b--', BODY), "ACME_CSRF_ID", "\nnew-value\r"),
        (post("/cars", {"sent": [{"value": f"Bearer {SECRET}"}]}, BODY), "ACME_BEARER", "Bearer new-value"),
        (post("/cars", {"params": f"a=1&api_key={SECRET}"}, BODY), "ACME_API_KEY", "api_key=new-value"),
        (post("/cars", {"query": f'{{ cars(token: "{SECRET}") {{ vin }} }}'}, BODY), "ACME_TOKEN", "new-value"),
    ],
)
def test_a_credential_becomes_a_variable_that_a_run_sends(folder, monkeypatch, captured, variable, sent):
    drafted = draft(folder, [captured])
    assert SECRET not in drafted.code and JWT not in drafted.code  # noqa: PT018
    assert drafted.summary["variables"] == {variable: "cars.example"}
    assert drafted.imported()["cars"].height == 3
    assert SECRET not in stored(drafted) and JWT not in stored(drafted)  # noqa: PT018

    monkeypatch.setenv(variable, "new-value")
    with Origin({"/cars": BODY}) as origin:
        assert drafted.fetched(origin)["cars"].height == 3
    [request] = origin.requests
    assert sent in f"{request.url} {dict(request.headers)} {request.body.decode()}"
    assert "new-value" not in stored(drafted)


def test_words_that_choose_a_store_or_a_market_are_no_credentials(folder):
    query = "storeKey=new-york-store-1&experienceKey=locator-experience-prod&ticket_type=standard1"
    drafted = draft(folder, [get(f"/cars?{query}", BODY, headers={"X-Market": "en-US-northeast-1"})])

    assert not drafted.summary["variables"]


def test_several_credentials_are_all_sent_and_an_import_needs_and_stores_none(folder, monkeypatch):
    basic = b64encode(f"anne:{SECRET}".encode()).decode()
    headers = {"authorization": f"Basic {basic}", "x-csrf-token": SECRET[::-1], "cookie": "_ga=GA1.2.3"}
    drafted = draft(folder, [get(f"/cars?session={SECRET}1", BODY | {"echo": f"{SECRET}1"}, headers=headers)])

    assert not [one for one in (SECRET, SECRET[::-1], basic, "anne", "GA1.2.3") if one in drafted.code]
    assert drafted.imported()["cars"].height == 3
    assert SECRET not in str(drafted.store.scan("acme/us/raw/cars").collect().to_dicts())

    for name in drafted.summary["variables"].keys() - {"ACME_COOKIE"}:
        monkeypatch.setenv(name, name.lower())
    with Origin({"/cars": BODY}) as origin:
        drafted.fetched(origin)
    [request] = origin.requests
    assert request.params == {"session": "acme_session"}
    assert request.headers["authorization"] == "Basic " + b64encode(b"acme_user:acme_password").decode()
    assert (request.headers["x-csrf-token"], request.headers.get("cookie")) == ("acme_csrf_token", None)


def test_a_credential_is_known_wherever_else_it_turns_up(folder, monkeypatch):
    records = [car(n, link=f"/c/{n}?k={SECRET}", access_token=SECRET, **{SECRET: n}) for n in range(3)]
    entries = [
        post("/login", {"user": "anne"}, {"access_token": SECRET}),
        get(f"/s/{SECRET}/cars?from=home-{SECRET}", {"cars": records}, headers={"referer": f"{API}/{SECRET}"}),
    ]
    drafted = draft(folder, entries)

    assert SECRET not in drafted.code + str(drafted.summary)
    assert "access_token" not in drafted.entity().schema
    assert drafted.imported()["cars"].height == 3
    monkeypatch.setenv("ACME_ACCESS_TOKEN", "new")
    assert drafted.source().build_requests()[0].url == f"{API}/s/new/cars?from=home-new"
    assert SECRET not in stored(drafted)

    monkeypatch.setenv("ACME_ACCESS_TOKEN", "new-value")
    with Origin({"/s/new-value/cars": BODY}) as origin:
        assert drafted.fetched(origin)["cars"].height == 3
    assert "new-value" not in stored(drafted)


def test_a_password_in_the_address_is_left_out(folder):
    drafted = draft(folder, [entry(f"https://anne:{SECRET}@cars.example/cars", BODY)])

    assert list(drafted.summary["variables"]) == ["ACME_USER", "ACME_PASSWORD"]
    assert SECRET not in drafted.code + str(drafted.summary)


def test_what_is_only_named_like_a_credential_stays(folder):
    sent = {"sortKey": "price_low_to_high", "filters": [{"key": "model_year", "value": "A4"}], "modelKey": "A4-2023"}
    drafted = draft(folder, [post("/cars", sent, BODY, headers={"cookie": "site=cars.example; zip=90210"})])

    assert drafted.source().requests[0].json == sent


HOSTILE = [
    '"""',
    "'",
    "\\",
    "\n# type: ignore\n",
    "{__import__('os').abort()}",
    '"); raise SystemExit("',
    "\u202e",
    "\0",
]


@pytest.mark.parametrize("text", HOSTILE)
def test_text_from_the_capture_stays_text(folder, text):
    records = [
        {"id": f"a{n}", f"k{text}": n, "class": text, "day": 1, "価格": "¥1,200", "$x": 2, "": 3} for n in range(3)
    ]
    sent = [{"q": text * 30 + str(n), text: [text]} for n in range(2)]
    entries = [post("/import", one, {f"import{text}": records, "status": "OK"}) for one in sent]
    drafted = draft(folder, entries)

    assert [request.json for request in drafted.source().build_requests()] == sent
    [table] = drafted.imported().values()
    assert table["class"].to_list() == [text] * 3
    assert ([0, 1, 2] in table.to_dict(as_series=False).values()) == (text != "\0")
    assert table["価格"].to_list() == [1200] * 3


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=200),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=10,
)


@given(values, st.text(max_size=200))
def test_any_value_is_written_as_source_that_gives_it_back(value, text):
    written = lines(Call("dict", [], {"value": value, "text": Formatted([text, Code("name"), text])}))

    made = eval("\n".join(written), {"name": "-"})
    assert json.dumps(made) == json.dumps({"value": value, "text": f"{text}-{text}"})


@pytest.mark.parametrize(
    ("captured", "secret"),
    [
        (post("/cars", {"apiKey": 4815162342}, BODY), "4815162342"),
        (post("/cars", {"credentials": {"id": "zelda", "type": "plain"}}, BODY), "zelda"),
        (post("/cars", "<ask><password>swordfish</password></ask>", BODY), "swordfish"),
        (get("/cars", BODY, headers={"x-api-user": "zelda"}), "zelda"),
    ],
)
def test_a_credential_that_looks_plain_is_left_out_too(folder, captured, secret):
    drafted = draft(folder, [captured])

    assert secret not in drafted.code
    assert len(drafted.summary["variables"]) == 1
    assert drafted.imported()["cars"].height == 3
    assert secret not in stored(drafted)


def test_queries_that_differ_only_beside_a_credential_are_all_drafted(folder, monkeypatch):
    def ask(key, dealer):
        return f"<ask><ApiKey>{key}</ApiKey><dealer>D{dealer}</dealer></ask>"

    sent = [(SECRET, 1), (SECRET, 2), (SECRET[::-1], 2)]
    drafted = draft(folder, [post("/cars", ask(key, dealer), {"cars": [car(dealer)]}) for key, dealer in sent])

    monkeypatch.setenv("ACME_API_KEY", "new-value")
    assert [request.body.decode() for request in drafted.source().requests()] == [ask("new-value", n) for n in (1, 2)]


def test_a_header_that_is_left_out_because_it_varies_is_marked_as_a_guess(folder):
    def code(name):
        return draft(folder, [get("/cars", {"cars": [car(n)]}, headers={name: f"D{n}"}) for n in (1, 2)]).code

    assert "headers that differ" in code("x-dealer")
    assert "headers that differ" not in code("cookie") + code("referer")


@pytest.mark.parametrize(("other", "variables"), [(SECRET, 1), (SECRET[::-1], 2)])
@pytest.mark.parametrize("in_body", [False, True])
def test_credentials_of_one_name_share_a_variable_only_if_they_are_the_same(folder, other, variables, in_body):
    headers = {"authorization": f"Bearer {SECRET}"}
    path, sent = ("/cars", {"token": other}) if in_body else (f"/cars?token={other}", None)

    assert len(draft(folder, [get(path, BODY, sent=sent, headers=headers)]).summary["variables"]) == variables
