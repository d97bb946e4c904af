// tedious, through the pool and promises of the mssql package. The time zone is +05:30.
const assert = require("node:assert/strict");
const sql = require("mssql");

const connect = (max) =>
  new sql.ConnectionPool({
    server: "localhost",
    port: Number(process.env.TDS_PORT),
    user: process.env.TDS_USER,
    password: process.env.TDS_PASSWORD,
    database: process.env.TDS_DATABASE,
    requestTimeout: 0,
    pool: { max },
    options: { trustServerCertificate: true },
  }).connect();

const scalar = async (target, query) => (await target.request().query(query)).recordset[0][""];

const moment = new Date("2024-02-29T13:14:15.123Z");
const wide = "1234567890123456789012345678.0123456789";
// Each is a type, the value to send and, if it differs, the value that comes back.
const values = [
  [sql.Bit, true],
  [sql.TinyInt, 255],
  [sql.SmallInt, -32768],
  [sql.Int, 2147483647],
  [sql.BigInt, "-9223372036854775807"],
  [sql.Real, 1.5],
  [sql.Float, 0.1],
  [sql.Decimal(12, 3), -123456.789],
  [sql.VarChar(40), wide, Number(wide)],
  [sql.SmallMoney, -1.5],
  [sql.Money, 5000000.1234],
  [sql.Char(4), "ab", "ab  "],
  [sql.VarChar(10), "café €"],
  [sql.Text, "x".repeat(9000)],
  [sql.NChar(3), "中", "中  "],
  [sql.NVarChar(20), "it's 😀"],
  [sql.NVarChar(sql.MAX), "é中".repeat(5000)],
  [sql.Binary(3), Buffer.from([1, 0xfe, 0])],
  [sql.VarBinary(8), Buffer.from([0, 0xff])],
  [sql.Image, Buffer.alloc(9000, 0xab)],
  [sql.Date, new Date("2024-02-29")],
  [sql.Time(7), new Date("1970-01-01T13:14:15.123Z")],
  [sql.SmallDateTime, new Date("2024-02-29T13:14Z")],
  [sql.DateTime, moment],
  [sql.DateTime2(7), moment],
  [sql.DateTimeOffset(7), new Date("2024-02-29T13:14:15.123+05:30")],
  [sql.UniqueIdentifier, "00112233-4455-6677-8899-AABBCCDDEEFF"],
];

async function bindsEveryType(pool) {
  for (const id of [1, 2]) {
    const request = pool.request();
    values.forEach(([type, value], index) => request.input(`p${index}`, type, id === 1 ? value : null));
    const markers = values.map((_, index) => `@p${index}`);
    const result = await request.query(
      `INSERT INTO every_type VALUES (${id}, ${markers}) SELECT * FROM every_type WHERE id = ${id}`,
    );
    assert.deepEqual(result.rowsAffected, [1, 1]);
    // The driver divides in floating point, so the widest decimal comes back only nearly.
    const row = result.recordset[0];
    if (Math.abs(row.c_wide / Number(wide) - 1) < 1e-15) row.c_wide = Number(wide);
    const expected = values.map((value) => (id === 1 ? value.at(-1) : null));
    assert.deepEqual(Object.values(row), [id, ...expected]);
  }
}

async function usesTransactions(pool) {
  let transaction = await pool.transaction().begin();
  await transaction.request().query("INSERT INTO items VALUES (1, 'rolled back')");
  await transaction.rollback();

  transaction = await pool.transaction().begin(sql.ISOLATION_LEVEL.REPEATABLE_READ);
  const insert = new sql.PreparedStatement(transaction).input("id", sql.Int);
  await insert.prepare("INSERT INTO items (id) VALUES (@id)");
  for (const id of [1, 2, 3]) await insert.execute({ id });
  await assert.rejects(insert.execute({ id: 1 }), { number: 2627 });
  await insert.unprepare();
  assert.equal(await scalar(pool, "SELECT COUNT(*) FROM items"), 0);
  await transaction.commit();
  assert.equal(await scalar(pool, "SELECT COUNT(*) FROM items"), 3);
}

async function callsLoadsAndCancels(pool) {
  const called = await pool.request().input("name", "you").output("greeting", sql.NVarChar(40)).execute("greet");
  assert.deepEqual([called.returnValue, called.output], [7, { greeting: "hello you" }]);

  const table = new sql.Table("items");
  table.columns.add("id", sql.Int, { nullable: false });
  table.columns.add("name", sql.NVarChar(20), { nullable: true });
  for (let id = 100; id < 1100; id++) table.rows.add(id, `é${id}`);
  assert.equal((await pool.request().bulk(table)).rowsAffected, 1000);

  const request = pool.request();
  request.on("info", () => request.cancel());
  const waiting = request.query("RAISERROR('waiting', 0, 1) WITH NOWAIT WAITFOR DELAY '01:00'");
  await assert.rejects(waiting, { code: "ECANCEL" });
  assert.equal(await scalar(pool, "SELECT COUNT(*) FROM items"), 1003);
}

async function main() {
  const pool = await connect(3);
  await bindsEveryType(pool);
  await usesTransactions(pool);
  await callsLoadsAndCancels(pool);
  const sessions = await Promise.all(Array.from({ length: 30 }, () => scalar(pool, "SELECT @@SPID")));
  assert.ok(new Set(sessions).size <= 3);
  await pool.close();
  console.log("passed");
}

main();
