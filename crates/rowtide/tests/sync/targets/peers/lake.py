"""Reads and maintains Delta tables with delta-rs."""

import json

from arro3.core import Array, DataType, Table
from calls import serve
from deltalake import CommitProperties, DeltaTable, QueryBuilder, write_deltalake


def query(table, sql):
    """The rows of a query on the table, which it calls `orders`."""
    found = QueryBuilder().register("orders", table).execute(sql).read_all()
    columns = {name: found[name].to_pylist() for name in found.column_names}
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def optimize(table):
    # Each commit of the sync that comes in between costs a try.
    table.optimize.compact(
        commit_properties=CommitProperties(max_commit_retries=10_000)
    )


def compact(table):
    """Needs a quiet table: a vacuum's last commit gives up after 15 tries, whatever it is told."""
    optimize(table)
    table.vacuum(0, enforce_retention_duration=False, dry_run=False)


def describe(table):
    fields = json.loads(table.schema().to_json())["fields"]
    return {
        "version": table.version(),
        "files": len(table.file_uris()),
        "types": {field["name"]: field["type"] for field in fields},
        "transaction": table.transaction_version("rowtide-s"),
        "position": table.history(1)[0].get("rowtidePosition"),
    }


def on_table(function):
    def call(url, options, *arguments):
        if DeltaTable.is_deltatable(url, storage_options=options):
            return function(DeltaTable(url, storage_options=options), *arguments)
        return None

    return call


def create(url, _options):
    write_deltalake(url, Table.from_pydict({"id": Array([1], DataType.int64())}))


functions = {
    "query": query,
    "count": lambda table: query(table, "SELECT count(*) AS n FROM orders")[0]["n"],
    "describe": describe,
    "optimize": optimize,
    "compact": compact,
    "checkpoint": DeltaTable.create_checkpoint,
    "set": lambda table, properties: table.alter.set_table_properties(properties),
    "constrain": lambda table, rules: table.alter.add_constraint(rules),
}
serve({name: on_table(it) for name, it in functions.items()} | {"create": create})
