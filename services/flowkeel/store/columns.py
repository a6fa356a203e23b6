"""Turns a row's class into the columns of its table, and moves values between the two."""

from collections.abc import Callable, Sequence
from types import NoneType
from typing import Annotated, Any, Final, Generic, NamedTuple, TypeVar, get_args, get_origin

from msgspec import Struct
from msgspec.structs import fields

RowType = TypeVar("RowType", bound=Struct)


class StoredAs(NamedTuple):
    """Annotates a field whose Python type does not say how it is stored."""

    sql_type: str
    write: Callable[[Any], Any] | None = None
    read: Callable[[Any], Any] | None = None
    nullable: bool = False


class AddedIn(NamedTuple):
    """Annotates a column that is newer than its table. The migration to that stored format adds it."""

    stored_format: int
    default_sql: str = "NULL"  # what the existing rows get


class Column(NamedTuple):
    name: str
    stored: StoredAs
    added: AddedIn | None
    value: str = ""  # the Python expression that gets it from `row`


_PLAIN_TYPES: Final = {
    str: StoredAs("text"),
    int: StoredAs("bigint"),
    bytes: StoredAs("bytea"),
    bool: StoredAs("boolean", read={0: False, 1: True}.get),  # SQLite returns numbers; NULL stays None
}


class Table(Generic[RowType]):
    """Each field of `row` is a column, and so is each field of a struct in it.

    Each keyword argument gives the name and type of one more column, which `row` does not hold.
    """

    values: Callable[[RowType], tuple[Any, ...]]  # turns a row into the values of `columns`
    read: Callable[[Sequence[Any]], RowType]  # turns those values back into a row

    def __init__(self, name: str, row: type[RowType] | None = None, /, **others: Any) -> None:
        self.name = name
        self.columns: list[Column] = []
        if row:
            # As in dataclasses, the two functions are generated: a loop would slow down every commit.
            scope: dict[str, Any] = {}
            self.read = eval(f"lambda values: {self._add_fields(row, 'row', scope)}", scope)
            self.values = eval(f"lambda row: ({', '.join(each.value for each in self.columns)},)", scope)
        self.names = ", ".join(column.name for column in self.columns)
        self.all_columns = self.columns + [_column(name, hint) for name, hint in others.items()]

    def _add_fields(self, struct: type[Struct], path: str, scope: dict[str, Any]) -> str:
        """Add the columns of the struct at `path`, and return the expression that builds it from them."""
        arguments = []
        for field in fields(struct):
            value = f"{path}.{field.name}"
            if isinstance(field.type, type) and issubclass(field.type, Struct):
                arguments.append(self._add_fields(field.type, value, scope))
                continue
            at, column = len(self.columns), _column(field.encode_name, field.type)
            scope |= {f"write_{at}": column.stored.write, f"read_{at}": column.stored.read}
            self.columns.append(
                column._replace(value=f"write_{at}({value})" if column.stored.write else value)
            )
            arguments.append(f"read_{at}(values[{at}])" if column.stored.read else f"values[{at}]")
        scope[struct.__name__] = struct
        return f"{struct.__name__}({', '.join(arguments)})"


def _column(name: str, hint: Any) -> Column:
    hint, *annotations = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    notes = {type(each): each for each in annotations}
    nullable = NoneType in get_args(hint)
    stored = notes.get(StoredAs) or _PLAIN_TYPES[get_args(hint)[0] if nullable else hint]
    return Column(name, stored._replace(nullable=nullable or stored.nullable), notes.get(AddedIn))
