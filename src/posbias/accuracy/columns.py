"""The saved form of several models' values in one row, as `NAME/reply`. Only this module writes and reads such keys."""

from dataclasses import dataclass

from posbias.schema import Row


@dataclass(frozen=True)
class Column:
    name: str = ""
    """Without one, the values have their plain keys."""

    def key(self, field: str) -> str:
        return f"{self.name}/{field}" if self.name else field

    def written(self, values: Row) -> Row:
        return {self.key(field): value for field, value in values.items()}

    def read(self, row: Row) -> Row:
        """Give this column's values in `row`, under their plain keys."""
        return {field: value for key, value in row.items() for name, field in [_parts(key)] if name == self.name}


PLAIN = Column()


def columns_in(row: Row) -> list[Column]:
    """Give those that have a name."""
    return [Column(name) for name in dict.fromkeys(_parts(key)[0] for key in row) if name]


def _parts(key: str) -> tuple[str, str]:
    name, _, field = key.rpartition("/")
    return name, field
