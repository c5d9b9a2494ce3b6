"""What torchhooks knows about other software, as TOML files beside this one."""

import os
import sys
from functools import cache
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

parse_toml = tomllib.loads


@cache
def table(name: str) -> dict[str, Any]:
    with open(os.path.join(os.path.dirname(__file__), f"{name}.toml"), "rb") as file:
        return tomllib.load(file)


@cache
def messages() -> dict[str, Any]:
    """Returns the tables of all files in messages/."""
    names = sorted(os.listdir(os.path.join(os.path.dirname(__file__), "messages")))
    return {key: row for name in names for key, row in table(f"messages/{name.removesuffix('.toml')}").items()}


@cache
def cause_row(name: str) -> dict[str, Any]:
    """Returns the effect and the messages of the cause whose class has this name."""
    rows = [check[name] for check in table("checks").values() if name in check]
    row: dict[str, Any] = (
        rows[0] if rows else next(rows_of_file[name] for rows_of_file in messages().values() if name in rows_of_file)
    )
    return row


def known_codes() -> tuple[str, ...]:
    tables = [*table("checks").values(), *messages().values()]
    return tuple(dict.fromkeys(code for rows in tables for code in rows.get("codes", ())))
