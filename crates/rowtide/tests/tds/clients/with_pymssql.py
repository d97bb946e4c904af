"""pymssql, which is FreeTDS: values in the text, calls by name and login-only TLS."""

import common
import pymssql
from sqlalchemy import create_engine


def connect(**options):
    login = (common.USER, common.PASSWORD, common.DATABASE)
    return pymssql.connect("127.0.0.1", *login, port=common.PORT, **options)


connection = connect()
common.binds_every_type(connection, "%s")
common.uses_transactions(
    connection, connect(autocommit=True, encryption="require"), "%s"
)

cursor = connection.cursor()
assert cursor.callproc("greet", ("you", pymssql.output(str)))[1] == "hello you"
assert cursor.returnvalue == 7

connection.bulk_copy("items", [(id, f"é{id}") for id in range(100, 1100)])
connection.commit()
assert (
    common.scalar(connection, "SELECT COUNT(*) FROM items WHERE name LIKE N'é%'")
    == 1000
)

pool = create_engine("mssql+pymssql://", creator=connect, pool_size=1).pool
lent = pool.connect()
session = common.scalar(lent, "SELECT @@SPID")
lent.cursor().execute("DELETE FROM items")
lent.close()
lent = pool.connect()
assert common.scalar(lent, "SELECT @@SPID") == session
assert common.scalar(lent, "SELECT COUNT(*) FROM items") == 1003
print("passed")
