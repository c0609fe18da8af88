"""The coded values of every format, in one vocabulary."""

from collections.abc import Mapping

import polars as pl

from columnar_ingest.catalog.formats.table import plain_name


def _spellings(**meanings: str) -> dict[str, str]:
    return {plain_name(word): meaning for meaning, words in meanings.items() for word in [meaning, *words.split(",")]}


AVAILABILITY = _spellings(
    in_stock="true,yes,1,available,limited availability,auf Lager,lieferbar,en stock,disponible,disponibile,"
    "op voorraad,em estoque",
    out_of_stock="false,no,0,sold out,unavailable,discontinued,nicht auf Lager,vergriffen,ausverkauft,non disponible,"
    "en rupture de stock,épuisé,agotado,non disponibile,niet op voorraad,esgotado",
    preorder="vorbestellt,Vorbestellung,précommande",
    backorder="on backorder,available for order,bestellbar,Lieferrückstand",
)
STATUS = _spellings(active="publish,published,true,yes,1,enabled", draft="false,no,0,disabled,future", archived="trash")


def recoded(texts: pl.Series, vocabulary: Mapping[str, str], *, keep_unknown: bool) -> pl.Series:
    """Each text's meaning. An unknown one becomes lower case, or else null."""
    meanings = {
        text: vocabulary.get(plain_name(text), (text.strip().lower() or None) if keep_unknown else None)
        for text in texts.drop_nulls().unique()
    }
    return texts.replace_strict(meanings, default=None, return_dtype=pl.String)
