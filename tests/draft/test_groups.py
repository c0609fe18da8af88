"""What a draft takes from the groups around a record, and from the lists inside it."""

from tests.draft.helpers import car, draft, get


def dealer(number, email):
    stock = [car(10 * number + n, colors=[{"ExtColorLongDesc": f"Blue {n}", "swatch": 7}]) for n in range(3)]
    phones = [{"number": "5550100", "type": "business"}, {"number": "5550199", "type": "fax"}]
    own = {"dealerCd": f"NJ04{number}", "dealerEmail": email, "dealerNm": f"Dealer {number}", "city": "Lyon"}
    return own | {"zip": "07304", "phones": phones, "vehicles": stock}


YEARS = [
    {"modelYear": "2022", "dealerInfo": [dealer(1, "a@example.com"), dealer(2, "b@example.com")]},
    {"modelYear": "2023", "dealerInfo": [dealer(3, ""), dealer(4, "c@example.com")]},
]


def test_a_car_gets_its_dealers_name_its_year_and_its_colour(tmp_path):
    drafted = draft(tmp_path, [get("/stock", {"data": YEARS})])
    tables = drafted.imported()
    assert tables["vehicles"].select("dealer_name", "model_year", "colors").gather_every(3).rows() == [
        (f"Dealer {number}", year, ["Blue 0"]) for number, year in enumerate((2022, 2022, 2023, 2023), 1)
    ]
    assert set(tables["dealers"]["business_phone"]) == {"5550100"}
    assert drafted.failed_checks == set()
    assert "optional" not in drafted.code


def test_a_car_refers_to_the_dealer_that_holds_it_before_one_of_another_list(tmp_path):
    listed = [{"code": f"NJ04{number}", "name": f"Dealer {number}", "city": "Lyon"} for number in range(2, 9)]
    drafted = draft(tmp_path, [get("/dealers", {"dealers": listed}), get("/stock", {"data": YEARS})])
    [key] = drafted.entity("vehicles").foreign_keys
    assert drafted.imported()["vehicles"][key.column].null_count() == 0
