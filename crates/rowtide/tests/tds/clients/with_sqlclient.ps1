# .NET's SqlClient, as PowerShell ships it.
using namespace System.Data
using namespace System.Data.SqlClient
$ErrorActionPreference = 'Stop'

function Connect {
    $login = "User ID=$env:TDS_USER;Password=$env:TDS_PASSWORD;Database=$env:TDS_DATABASE"
    $connection = [SqlConnection]::new("Server=127.0.0.1,$env:TDS_PORT;Encrypt=true;TrustServerCertificate=true;$login")
    $connection.Open()
    $connection
}

function Scalar($connection, $text, $transaction) {
    [SqlCommand]::new($text, $connection, $transaction).ExecuteScalar()
}

function Assert-Same($found, $expected) {
    if ("$found" -cne "$expected") { throw "found $found, expected $expected" }
}

function Assert-Error($number, $action) {
    try { & $action } catch [SqlException] { return Assert-Same $_.Exception.Number $number }
    throw "no error $number"
}

$moment = [datetime]'2024-02-29T13:14:15.123'
$wide = [SqlTypes.SqlDecimal]::Parse('1234567890123456789012345678.0123456789')
$values = @(
    ('Bit', $true), ('TinyInt', [byte]255), ('SmallInt', [int16]-32768), ('Int', 2147483647),
    ('BigInt', -9223372036854775807), ('Real', [single]1.5), ('Float', 0.1),
    ('Decimal', -123456.789d), ('Decimal', $wide), ('SmallMoney', -1.5d), ('Money', 5000000.1234d),
    ('Char', 'ab  '), ('VarChar', 'café €'), ('VarChar', ('x' * 9000)),
    ('NChar', '中  '), ('NVarChar', "it's 😀"), ('NText', ('é中' * 5000)),
    ('Binary', [byte[]](1, 254, 0)), ('VarBinary', [byte[]](0, 255)), ('VarBinary', [byte[]](@(0xAB) * 9000)),
    ('Date', $moment.Date), ('Time', $moment.TimeOfDay), ('SmallDateTime', [datetime]'2024-02-29T13:14'),
    ('DateTime', $moment), ('DateTime2', $moment),
    ('DateTimeOffset', [datetimeoffset]::new($moment, [timespan]'05:30')),
    ('UniqueIdentifier', [guid]'00112233-4455-6677-8899-aabbccddeeff')
)

$connection = Connect
$other = Connect

# Every type, then NULL in each.
foreach ($id in 1, 2) {
    $markers = (0..($values.Count - 1) | ForEach-Object { "@p$_" }) -join ', '
    $insert = [SqlCommand]::new("INSERT INTO every_type VALUES ($id, $markers)", $connection)
    foreach ($type in $values) {
        $parameter = $insert.Parameters.Add("@p$($insert.Parameters.Count)", [SqlDbType]$type[0])
        if ($id -eq 1) { $parameter.Value = $type[1] } else { $parameter.Value = [DBNull]::Value }
    }
    Assert-Same $insert.ExecuteNonQuery() 1
    $reader = [SqlCommand]::new("SELECT * FROM every_type WHERE id = $id", $connection).ExecuteReader()
    Assert-Same $reader.Read() $true
    foreach ($column in 1..$values.Count) {
        $sent = $values[$column - 1][1]
        if ($id -eq 2) { Assert-Same $reader.IsDBNull($column) $true }
        elseif ($sent -is [SqlTypes.SqlDecimal]) { Assert-Same $reader.GetSqlDecimal($column) $sent }
        elseif ($sent -is [byte[]]) { Assert-Same $reader.GetValue($column) $sent }
        elseif (-not $sent.Equals($reader.GetValue($column))) { throw "column $column is $($reader.GetValue($column))" }
    }
    $reader.Close()
}

# Transactions, a savepoint and a prepared statement.
$transaction = $connection.BeginTransaction()
Scalar $connection "INSERT INTO items VALUES (1, 'rolled back')" $transaction
$transaction.Rollback()
$transaction = $connection.BeginTransaction([IsolationLevel]::Serializable)
$insert = [SqlCommand]::new('INSERT INTO items (id) VALUES (@id)', $connection, $transaction)
$parameter = $insert.Parameters.Add('@id', [SqlDbType]::Int)
$insert.Prepare()
foreach ($id in 1..4) {
    if ($id -eq 4) { $transaction.Save('three') }
    $parameter.Value = $id
    Assert-Same $insert.ExecuteNonQuery() 1
}
Assert-Error 2627 { $insert.ExecuteNonQuery() }
$transaction.Rollback('three')
Assert-Same (Scalar $other 'SELECT COUNT(*) FROM items') 0
$transaction.Commit()
Assert-Same (Scalar $other 'SELECT COUNT(*) FROM items') 3

# A procedure's output and return value.
$call = [SqlCommand]::new('greet', $connection)
$call.CommandType = 'StoredProcedure'
$null = $call.Parameters.AddWithValue('@name', 'you')
$call.Parameters.Add('@greeting', [SqlDbType]::NVarChar, 40).Direction = 'Output'
$call.Parameters.Add('@status', [SqlDbType]::Int).Direction = 'ReturnValue'
$null = $call.ExecuteNonQuery()
Assert-Same $call.Parameters.Value 'you hello you 7'

# A bulk copy of every type, straight from a reader.
Scalar $connection 'SELECT * INTO copied FROM every_type WHERE id = 0'
$reader = [SqlCommand]::new('SELECT * FROM every_type', $other).ExecuteReader()
$copy = [SqlBulkCopy]::new($connection)
$copy.DestinationTableName = 'copied'
$copy.WriteToServer($reader)
$reader.Close()
# The caller checks what every_type holds in the end.
Scalar $other 'DELETE FROM every_type INSERT INTO every_type SELECT * FROM copied'

# A timeout cancels the query, and the connection goes on.
$waiting = [SqlCommand]::new("WAITFOR DELAY '01:00'", $connection)
$waiting.CommandTimeout = 1
Assert-Error -2 { $waiting.ExecuteNonQuery() }

# The pool lends the same session again, reset.
$session = Scalar $connection 'CREATE TABLE #mine (id int) BEGIN TRANSACTION DELETE FROM items SELECT @@SPID'
$connection.Close()
$connection = Connect
Assert-Same (Scalar $connection 'SELECT @@SPID') $session
Assert-Same (Scalar $connection 'SELECT COUNT(*) FROM items') 3
Assert-Error 208 { Scalar $connection 'SELECT * FROM #mine' }
'passed'
