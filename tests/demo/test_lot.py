from datetime import date, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from columnar_ingest.demo.lot import DEALERS, disputed_car, stock

on_any_day = given(st.dates(date(2024, 1, 1), date(2040, 1, 1)))


@settings(max_examples=20)
@on_any_day
def test_from_one_day_to_the_next_cars_arrive_sell_and_only_get_cheaper(day):
    before, after = ({car.vin: car for car in stock(one)} for one in (day, day + timedelta(1)))
    assert len(before) == len(stock(day))
    assert all(len(vin) == 17 for vin in before)
    assert after.keys() - before.keys()
    assert before.keys() - after.keys()
    assert min(before[vin].price - after[vin].price for vin in before.keys() & after.keys()) == 0
    assert any(before[vin].price > after[vin].price for vin in before.keys() & after.keys())


@settings(max_examples=20)
@on_any_day
def test_the_evening_changes_three_cars_of_the_first_dealer_and_not_the_disputed_one(day):
    morning, evening = set(stock(day)), set(stock(day, evening=True))
    assert (len(morning - evening), len(evening - morning)) == (3, 2)
    assert {car.dealer for car in morning ^ evening} == {DEALERS[0]}
    assert disputed_car(day) in evening
