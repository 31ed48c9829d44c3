"""Read the columns of a test from a table, whether it is wide or long."""

from argparse import Namespace
from typing import Any, NamedTuple, Self

from exactbayes.cli.reading.cells import tidy_name
from exactbayes.cli.reading.table import Table, split_roles
from exactbayes.models.point_null.source import Roles


class Columns(NamedTuple):
    """The table, the columns that the user named, and the group of ``response ~ group``."""

    table: Table
    names: list[str]
    group: str | None

    @classmethod
    def open(cls, args: Namespace) -> Self:
        """Read the file."""
        names, group = [tidy_name(name) for name in args.columns], None
        if len(names) == 1:
            response, others = split_roles(names[0])
            if len(others) > 1:
                raise ValueError(f"{names[0]!r} must have one column on the right")
            names, group = [response], others[0] if others and others != ["1"] else None
        wanted = *names, group, args.pair_by, args.count_column, *(args.given or ())
        table = Table.open(args, [tidy_name(name) for name in wanted if name])
        if not names and len(table.columns) > 1:
            raise ValueError(
                f'name one column, two, or "response ~ group", from {table.columns[:20]}'
            )
        return cls(table, names or table.columns, group)

    @property
    def named(self) -> list[str]:
        """The distinct columns, with the group first."""
        return list(dict.fromkeys([self.group, *self.names] if self.group else self.names))

    def read(self, kind: str, args: Namespace) -> tuple[Roles, dict[str, Any]]:
        """Return the columns of this kind of test, and the options that hold more of them."""
        table, names, group = self
        if len(self.named) < len(names) + bool(group):
            raise ValueError("the columns of a test must differ")
        subject, counts = (tidy_name(name or "") for name in (args.pair_by, args.count_column))
        covariates = [tidy_name(name) for name in args.given or ()]
        if set(covariates) & set(self.named):
            raise ValueError("a covariate cannot be one of the columns to correlate")
        labels = {"contingency": self.named, "correlation": []}.get(kind, [group, subject])
        table.declared |= set(filter(None, labels))
        frame = table.read(filter(None, [*self.named, subject, counts, *covariates]))
        if not kind.startswith("proportion"):
            table.check_numbers(frame.drop(columns=list(table.declared), errors="ignore"))
        if not args.drop_missing and (kind != "correlation" or len(names) < 3):
            table.complete(frame)  # which refuses a gap, by its row in the file
        options: dict[str, Any] = {"missing": "drop" if args.drop_missing else "raise"}
        options |= {"subject": frame[subject]} if subject else {}
        options |= {"given": frame[covariates]} if covariates else {}
        if group and kind not in ("contingency", "correlation"):
            return Roles(frame[names[0]], [frame[group]]), options
        return Roles(frame[counts] if counts else None, [frame[n] for n in self.named]), options
