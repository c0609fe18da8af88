"""Fetches of one list, each in another style of paging. Half of the origins lie about its end."""

from chaos.lies.api import LIES, SIZE, Api, Style
from chaos.trial import Invariant, Trial
from columnar_ingest.http import fetch
from columnar_ingest.testing import Origin

_WALKS = 30


def run_walks(trial: Trial) -> None:
    with Origin() as origin:
        for number in range(_WALKS):
            random = trial.random("walk", number)
            lie = random.choice(LIES) if number % 2 else None
            style = Style.draw(random, lie)
            count = random.randint(3 if lie else 0, 5) * SIZE + random.choice([0, 1, random.randrange(SIZE)])
            cars = [{"vin": f"V{number:03}"} for number in range(count)]
            run = fetch(style.request(origin.add(f"/{number}", Api(style, cars))), **style.options())
            came = {car["vin"] for page in run for car in page.records}
            told = f"{len(came)} of {count} cars came, and are {run.verdict} {run.reasons}: {style}"
            Invariant.TRUTH.require(run.verdict != "complete" or len(came) == count, told)
            Invariant.TRUSTED.require(lie or run.verdict == "complete", told)
            trial.landed[f"lies in paging: {lie}" if lie else f"honest lists: {style.paging}"] += 1
