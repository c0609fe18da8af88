import json
import re
from datetime import date
from pathlib import Path

import nbformat
from nbclient import NotebookClient

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.demo import audi
from columnar_ingest.demo.days import live_pipeline

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "inventory.ipynb"


def test_the_notebook_is_kept_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(NOTEBOOK, 4).cells)


def test_the_notebook_plots_generated_days(tmp_path, monkeypatch):
    pipeline = live_pipeline()
    for name, value in {
        **audi.SETTINGS,
        "COLUMNAR_INGEST_STORE": tmp_path,
        "IPYTHONDIR": tmp_path / "_ipython",
    }.items():
        monkeypatch.setenv(name, str(value))
    for day in (date(2026, 3, number) for number in (1, 2, 15)):
        with audi.serve(day) as origin:
            run_day(pipeline, tmp_path, day, origin=origin.url)

    executed = NotebookClient(nbformat.read(NOTEBOOK, 4), timeout=200, startup_timeout=200).execute()
    outputs = [output for cell in executed.cells for output in cell.get("outputs", ())]
    overview, *plots, explanation = [output.data["text/html"] for output in outputs if "data" in output]
    stock, cuts, stays = map(plotted, plots)
    assert "audi_demo/us/consolidated/inventory" in overview
    assert len({row["day"] for row in stock}) == 3
    assert 0 < sum(row["cars"] for row in stock) <= ci.Store().scan("audi_demo").collect().height
    assert cuts
    assert all(0 < row["median_cut"] < 1 for row in cuts)
    assert {(row["gone"], row["days"]) for row in stays} == {(True, 1), (False, 1), (False, 14)}
    assert "audi_demo/us/raw/onegraph_search, row" in explanation


def plotted(html):
    """The rows behind an Altair chart."""
    datasets, _ = json.JSONDecoder().raw_decode(html, re.search(r'"datasets": ', html).end())
    return [row for rows in datasets.values() for row in rows]
