"""The migrations produce the tables that the entities declare."""

from msgspec import inspect

from vacate.store.tables import TABLES

_COLUMN_TYPES = {
    inspect.LiteralType: "text",
    inspect.BoolType: "boolean",
    inspect.DateTimeType: "timestamp with time zone",
    **dict.fromkeys((inspect.StructType, inspect.ListType, inspect.DictType), "jsonb"),
}


def declared(field):
    """The field's column type, and whether it may be null."""
    kinds = {type(kind) for kind in getattr(field.type, "types", [field.type])}
    (kind,) = kinds - {inspect.NoneType}
    if kind is inspect.StrType:
        column_type = "uuid" if field.name == "id" or field.name.endswith("_id") else "text"
    elif kind is inspect.IntType:
        column_type = "bigint" if field.name.endswith("position") else "integer"
    else:
        column_type = _COLUMN_TYPES[kind]
    return column_type, inspect.NoneType in kinds


async def test_the_migrations_give_each_table_the_columns_types_nulls_and_key_of_its_entity(store):
    columns = """SELECT column_name, data_type, is_nullable = 'YES' AS nullable
                 FROM information_schema.columns WHERE table_schema = 'vacate' AND table_name = $1"""
    key = """SELECT pg_get_constraintdef(oid) FROM pg_constraint
             WHERE conrelid = $1::text::regclass AND contype = 'p'"""
    for name, table in TABLES.items():
        found = {
            row["column_name"]: (row["data_type"], row["nullable"]) for row in await store.sql(columns, name)
        }
        assert found == {field.name: declared(field) for field in inspect.type_info(table.row).fields}
        assert await store.value(key, f"vacate.{name}") == f"PRIMARY KEY ({', '.join(table.key)})"
