"""mssql-python, which is Microsoft's ODBC driver: prepared statements and a pool with resets."""

import common
import mssql_python


def connect(**options):
    login = f"UID={common.USER};PWD={common.PASSWORD};Database={common.DATABASE}"
    server = f"Server=127.0.0.1,{common.PORT};TrustServerCertificate=yes"
    return mssql_python.connect(f"{server};{login}", **options)


mssql_python.pooling(max_size=2)
connection, other = connect(), connect(autocommit=True)
common.binds_every_type(connection, "?")
common.uses_transactions(connection, other, "?")

session = common.scalar(connection, "SELECT @@SPID")
connection.cursor().execute("CREATE TABLE #mine (id int)")
connection.commit()
connection.close()
connection = connect()
assert common.scalar(connection, "SELECT @@SPID") == session
assert "Invalid object name" in common.error_of(connection, "SELECT * FROM #mine")

connection.timeout = 1
assert "timeout" in common.error_of(connection, "WAITFOR DELAY '01:00'").lower()
connection.timeout = 0
assert common.scalar(connection, "SELECT COUNT(*) FROM items") == 3
print("passed")
