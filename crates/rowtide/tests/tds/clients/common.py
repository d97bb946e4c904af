"""The checks that both Python drivers pass, through the DB-API."""

import os
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

PORT, USER, PASSWORD, DATABASE = (
    os.environ[f"TDS_{name}"] for name in ("PORT", "USER", "PASSWORD", "DATABASE")
)

MOMENT = datetime(2024, 2, 29, 13, 14, 15, 123000)
VALUES = [
    True,
    255,
    -32768,
    2147483647,
    -9223372036854775807,
    1.5,
    0.1,
    Decimal("-123456.789"),
    Decimal("1234567890123456789012345678.0123456789"),
    Decimal("-1.5"),
    Decimal("5000000.1234"),
    "ab  ",
    "café €",
    "x" * 9000,
    "中  ",
    "it's 😀",
    "é中" * 5000,
    b"\x01\xfe\x00",
    b"\x00\xff",
    b"\xab" * 9000,
    date(2024, 2, 29),
    time(13, 14, 15, 123000),
    datetime(2024, 2, 29, 13, 14),
    MOMENT,
    MOMENT,
    MOMENT.replace(tzinfo=timezone(timedelta(hours=5, minutes=30))),
    UUID("00112233-4455-6677-8899-aabbccddeeff"),
]


def scalar(connection, query):
    cursor = connection.cursor()
    cursor.execute(query)
    return cursor.fetchall()[0][0]


def error_of(connection, query):
    try:
        scalar(connection, query)
    except Exception as error:  # noqa: BLE001 (each driver has its own classes)
        return str(error)
    raise AssertionError(f"no error from {query}")


def binds_every_type(connection, marker):
    cursor = connection.cursor()
    for row in ([1, *VALUES], [2, *[None] * len(VALUES)]):
        markers = ", ".join([marker] * len(row))
        cursor.execute(f"INSERT INTO every_type VALUES ({markers})", tuple(row))
        assert cursor.rowcount == 1
        cursor.execute(f"SELECT * FROM every_type WHERE id = {marker}", (row[0],))
        for found, sent in zip(cursor.fetchall()[0], row, strict=True):
            assert found == sent, f"{found!r:.80} is not {sent!r:.80}"
    connection.commit()


def uses_transactions(connection, other, marker):
    cursor = connection.cursor()
    insert = f"INSERT INTO items VALUES ({marker}, {marker})"
    cursor.execute(insert, (1, "rolled back"))
    connection.rollback()
    cursor.executemany(insert, [(1, "a"), (2, "b"), (3, None)])
    assert "PRIMARY KEY" in error_of(
        connection, "INSERT INTO items VALUES (1, 'again')"
    )
    assert scalar(other, "SELECT COUNT(*) FROM items") == 0
    connection.commit()
    assert scalar(other, "SELECT COUNT(*) FROM items") == 3
