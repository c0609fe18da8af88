"""`Check`: a question of the user's own about an entity's whole table, and what a blocking one holds back."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date

import polars as pl

from columnar_ingest.declarations import all_of, require_name
from columnar_ingest.errors import BlockedError, DeclarationError
from columnar_ingest.frames.expressions import try_table_condition
from columnar_ingest.pipeline.checks import CHECKS, AssetCheck, CheckDefinition, CheckResult, TierSubject, result_table
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions

# Names the file in which a `Gate` keeps its results.
WITHHELD = "withheld"

_FIGURES_TOLD = 4
# Polars writes `len() > 100` as `[(len()) > (dyn int: 100)]`.
_BRACKETED_OPERAND = re.compile(r"(?<![\w)])\(((?:[^()\s]|\([^()]*\))+)\)")


@dataclass(frozen=True, eq=False)
class Check:
    """A condition on an entity's whole consolidated table, tested each day: `Check("plenty", pl.len() > 100)`.

    Args:
        name: Names it in Dagster, in the store and in all output: letters, digits and underscores.
        condition: A Polars expression that gives one true or false for the table. It fails if it gives null.
        advice: What to do about a failure. It is shown with the failure.
        blocking: On a failure, write neither this entity's day nor those of the entities that refer to it.
    """

    name: str
    condition: pl.Expr
    advice: str | None = None
    _: KW_ONLY
    blocking: bool = False

    def __post_init__(self) -> None:
        require_name(self.name, "a check")
        all_of(pl.Expr, [self.condition], f"The check {self.name!r}")
        all_of(str, self.advice, f"`advice` of the check {self.name!r}")
        if any(one.name == self.name for one in CHECKS):
            raise DeclarationError(f"{self.name!r} is the name of a built-in check. Give yours another.")

    @property
    def definition(self) -> CheckDefinition:
        """It, in the form that the built-in checks have."""
        passes_when = f"{_spelled(self.condition)} is true of the table."
        return CheckDefinition(self.name, "consolidated", passes_when, self.advice or "", self._compute)

    def check_against(self, columns: pl.Schema, owner: str) -> None:
        """Raise `DeclarationError` unless it can be asked of the `columns` of the entity named `owner`."""
        try_table_condition(self.condition, columns.to_frame(), f"the check {self.name!r} of {owner!r}")

    def _compute(self, subject: TierSubject) -> CheckResult:
        figures = {_spelled(part): part for part in _figures(self.condition, subject.frame.collect_schema())}
        told = dict(list(figures.items())[:_FIGURES_TOLD])
        try:
            asked = [self.condition.alias("$passed"), *(part.alias(text) for text, part in told.items())]
            passed, *found = subject.frame.select(asked).collect().row(0)
        except pl.exceptions.PolarsError as error:
            passed, found, outcome = False, [], f"raised {str(error).splitlines()[0][:200]}"
        else:
            outcome = f"is {_shown(passed)}"
        seen = dict(zip(told, map(_shown, found), strict=False))
        because = ": " + ", ".join(f"{text} is {value}" for text, value in seen.items()) if seen else ""
        advice = f". {self.advice}" if self.advice and not passed else ""
        metadata = {"rows": subject.footer.rows, "values": seen} | ({"advice": self.advice} if self.advice else {})
        summary = f"{_spelled(self.condition)} {outcome}{because}{advice}"
        return CheckResult(bool(passed), summary, metadata, "ERROR" if self.blocking else "WARN")


def _figures(expression: pl.Expr, schema: pl.Schema) -> Iterator[pl.Expr]:
    """The values that a condition compares, such as the count of rows."""
    for part in reversed(expression.meta.undo_aliases().meta.pop()):
        if part.meta.is_scalar(schema=schema) and not part.meta.is_literal(allow_aliasing=True):
            is_condition = schema.to_frame(eager=False).select(part).collect_schema().dtypes() == [pl.Boolean]
            yield from _figures(part, schema) if is_condition else [part]


def _spelled(expression: pl.Expr) -> str:
    text = str(expression.meta.undo_aliases()).replace("dyn int: ", "").replace("dyn float: ", "")
    text = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return _BRACKETED_OPERAND.sub(r"\1", text.replace("([(", "((").replace(")])", "))"))[:200]


def _shown(value: object) -> str:
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:100]


class WithheldError(BlockedError):
    """A day was built, and not written for the `results` of its entity's own checks."""

    def __init__(self, results: Sequence[AssetCheck]) -> None:
        self.results = results
        failed = [f"{one.name} of {one.asset} failed: {one.summary}" for one in results if _blocks(one)]
        super().__init__(f"The blocking check {'; '.join(failed)}")


@dataclass(frozen=True)
class Gate:
    """Keeps a table that fails a blocking check out of the store.

    Such a table has no partition to keep its results with, so they go with the version `footer` of `key`, which is
    its first transform. `status` and the report find them there, until that is rebuilt or the table passes.
    """

    partitions: Partitions
    key: str
    day: date
    footer: Footer

    def admit(self, subject: TierSubject) -> None:
        """Raise `WithheldError` if the table that is about to be written fails a blocking check."""
        own = subject.entity.checks
        results = [one.definition.result(subject) for one in own] if any(one.blocking for one in own) else []
        if any(map(_blocks, results)):
            self.partitions.put_table(self._path, result_table(results, self.day, self.footer.fingerprint))
            raise WithheldError(results)
        if self._stored() is not None:
            self.partitions.blobs.delete(self._path)

    @property
    def is_shut(self) -> bool:
        """Whether the last table that was built for the day was withheld."""
        return self._stored() is not None

    def require_open(self) -> None:
        """Raise `BlockedError` if the entity's day was withheld, so that what is stored of it is an older one."""
        stored = self._stored()
        failed = [] if stored is None else stored.filter(passed=False, severity="ERROR").select("name", "asset").rows()
        for name, asset in failed:
            raise BlockedError(f"The blocking check {name} of {asset}, which this entity refers to, failed.")

    @property
    def _path(self) -> str:
        return f"{layout.checks_folder(self.key, self.day)}/{WITHHELD}.parquet"

    def _stored(self) -> pl.DataFrame | None:
        with self.partitions.open_path(self._path) as table:
            return table.read() if table else None


def _blocks(result: AssetCheck) -> bool:
    return result.severity == "ERROR" and not result.passed
