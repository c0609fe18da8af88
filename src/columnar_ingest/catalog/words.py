"""Words as shops spell them: for stock and status, and with HTML entities."""

import html
import re
from collections.abc import Mapping
from functools import lru_cache
from html.entities import html5

import polars as pl

from columnar_ingest.catalog.model import ACTIVE
from columnar_ingest.catalog.syntax.base import plain_name

YES = "true,yes,y,1,ja,j,oui,si,sim,tak,ano,da,да,evet,wahr,vrai,sí,verdadero,vero,waar,prawda,pravda,истина"
NO = "false,no,n,0,nein,nee,nej,nei,non,não,nie,ne,нет,hayır,falsch,faux,falso,onwaar,fałsz,nepravda,ложь"
_ON = f"{YES},publish,published,enabled,on,visible,aktiv,actif,activo"
_OFF = f"{NO},disabled,off,inactive,hidden,inaktiv,inactif,inactivo"
_ENTITY = r"&(?:#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|[A-Za-z0-9]{1,32});"


@lru_cache(maxsize=1024)
def _key(text: str) -> str:
    # Beside a digit, punctuation has a meaning: -1 and <1 are not 1.
    if re.search(r"\d", text):
        return text.strip().removeprefix("'").removesuffix(".0")
    return plain_name(re.sub(r"^\s*https?://schema\.org/", "", text))


def _spellings(**meanings: str) -> dict[str, str]:
    return {_key(word): meaning for meaning, words in meanings.items() for word in [meaning, *words.split(",")]}


AVAILABILITY = _spellings(
    in_stock=f"{YES},available,limited availability,low stock,auf Lager,lieferbar,sofort lieferbar,verfügbar,vorrätig,"
    "en stock,disponible,disponibile,disponível,op voorraad,em estoque,i lager,på lager,skladem,dostępny,в наличии,"
    "skladom,ihned,в наявності,склад",
    out_of_stock=f"{NO},sold out,unavailable,not available,not in stock,discontinued,nicht auf Lager,nicht lieferbar,"
    "nicht verfügbar,nicht vorrätig,vergriffen,ausverkauft,non disponible,indisponible,en rupture de stock,"
    "rupture de stock,épuisé,agotado,no disponible,non disponibile,esaurito,niet op voorraad,uitverkocht,esgotado,"
    "indisponível,niedostępny,нет в наличии,немає в наявності,vyprodáno,vypredané,není skladem",
    preorder="presale,vorbestellt,Vorbestellung,précommande,предзаказ",
    backorder="on backorder,available for order,bestellbar,Lieferrückstand,sur commande,под заказ,"
    "під замовлення,na objednávku",
)
STATUS = _spellings(**{ACTIVE: _ON}, draft=f"{_OFF},future", archived="trash")
SKU_STATUS = _spellings(
    **{ACTIVE: f"{_ON},live,online,aktiviert,activé,attivo,actief"},
    disabled=f"{_OFF},offline,deaktiviert,désactivé",
    draft="future",
    archived="trash",
    private="private",
    pending="pending",
)


def is_known(text: str, vocabulary: Mapping[str, str]) -> bool:
    return _key(text) in vocabulary


def recoded(texts: pl.Series, vocabulary: Mapping[str, str], *, keep_unknown: bool) -> tuple[pl.Series, list[str]]:
    """Each text's meaning, and the texts that have none. Those become lower case, or else null."""
    distinct = [text for text in texts.unique().to_list() if text is not None]
    known = {text: vocabulary.get(_key(text)) for text in distinct if text.strip()}
    if all(known.get(text) == text for text in distinct):
        return texts, []
    meanings = {text: meaning or (text.strip().lower() if keep_unknown else None) for text, meaning in known.items()}
    unknown = sorted(text for text, meaning in known.items() if meaning is None)
    return texts.replace_strict(meanings, default=None, return_dtype=pl.String), unknown


def having(frame: pl.DataFrame, sign: str, *names: str) -> set[str]:
    """Those of the named columns, which hold text or lists of it, in which `sign` occurs."""
    found = frame.select(_texts(frame, name).str.contains(sign, literal=True).any() for name in set(names))
    return {column.name for column in found if column.item()}


def _texts(frame: pl.DataFrame, name: str) -> pl.Expr:
    return (
        pl.col(name) if frame[name].dtype == pl.String else pl.col(name).explode(empty_as_null=False, keep_nulls=False)
    )


def without_entities(frame: pl.DataFrame, *names: str) -> pl.DataFrame:
    """With the HTML entities of the named columns, which hold text or lists of it, resolved once."""
    for name in having(frame, "&", *names):
        is_list, texts = frame[name].dtype != pl.String, frame.select(_texts(frame, name)).to_series()
        found = texts.filter(texts.str.contains("&", literal=True)).str.extract_all(_ENTITY)
        found = found.explode().drop_nulls().unique()
        if characters := {entity: character for entity in found if (character := _resolved(entity)) != entity}:
            text = (pl.element() if is_list else pl.col(name)).str.replace_many(characters)
            frame = frame.with_columns(pl.col(name).list.eval(text) if is_list else text)
    return frame


def _resolved(entity: str) -> str:
    # `html.unescape` would also take the "&reg" of "&region;".
    return html.unescape(entity) if entity[1] == "#" else html5.get(entity[1:], entity)
