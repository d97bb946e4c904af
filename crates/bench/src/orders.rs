//! The tables and backlogs that the benchmarks share.

use rowtide_testkit::Database;

/// A table's columns, a new row with the key `i`, and an update.
pub struct Shape {
    pub columns: &'static str,
    pub row: &'static str,
    pub update: &'static str,
}

pub const ORDERS: Shape = Shape {
    columns: "id bigint PRIMARY KEY, customer int, status text, amount numeric(12,2), note text, updated timestamptz",
    row: "i, i % 10000, 'new', i % 100000 / 100.0, left(md5(i::text) || md5(i::text), 40), now()",
    update: "status = 'paid', updated = clock_timestamp()",
};

/// 24 columns, mostly of types that `ORDERS` lacks.
pub const WIDE: Shape = Shape {
    columns: "id bigint PRIMARY KEY, status text, u uuid, doc jsonb, tags text[], counts int[], raw bytea, day date, at time,
        local timestamp, span interval, host inet, ok boolean, small smallint, ratio real, score float8, code char(8),
        name varchar(80), price numeric, during tstzrange, place point, bits varbit, words tsvector, body text",
    row: "i, 'new', md5(i::text)::uuid, jsonb_build_object('n', i, 'kind', 'order', 'lines', ARRAY[i, 2, 3]),
        ARRAY['red', 'green', i::text], ARRAY[1, 2, i % 97], sha256(i::text::bytea), '2020-01-01'::date + (i % 2000)::int,
        '12:00', now(), i * interval '1 s', '10.0.0.0'::inet + i % 65000, i % 2 = 0, i % 30000, i / 7.0, i / 3.0, 'AB' || i % 1000,
        'name ' || i, i * 1.2345, tstzrange(now(), now() + interval '1 day'), point(i, i), (i % 256)::int::bit(8),
        'alpha beta gamma'::tsvector, repeat(md5(i::text), 6)",
    update: "status = 'paid', score = score + 1",
};

/// Changes that wait in the log: of every ten transactions six insert, three update and one deletes.
pub struct Backlog {
    pub shape: &'static Shape,
    pub transactions: u64,
    pub rows_each: u64,
}

impl Backlog {
    pub fn changes(&self) -> u64 {
        self.transactions / 10 * 10 * self.rows_each
    }

    pub fn create_table(&self, db: &Database, table: &str) {
        db.sql(&format!("CREATE TABLE {table} ({})", self.shape.columns));
    }

    /// Writes it to PostgreSQL, taking the tables in turn.
    pub fn write(&self, db: &Database, tables: &[String]) {
        let (Shape { row, update, .. }, rows) = (self.shape, self.rows_each);
        let ten_transactions = |(turn, table): (usize, &String)| {
            let keys =
                |part: &str| format!("(n * 6 + {part}) * {rows} + 1 AND (n * 6 + {part} + 1) * {rows}");
            format!(
                "WHEN {turn} THEN
                 FOR k IN 0..5 LOOP
                     INSERT INTO {table} SELECT {row} FROM generate_series({}) AS i; COMMIT;
                 END LOOP;
                 FOR k IN 0..2 LOOP UPDATE {table} SET {update} WHERE id BETWEEN {}; COMMIT; END LOOP;
                 DELETE FROM {table} WHERE id BETWEEN {}; COMMIT;",
                keys("k").replace(" AND ", ", "),
                keys("k"),
                keys("5"),
            )
        };
        let cases: String = tables.iter().enumerate().map(ten_transactions).collect();
        db.sql(&format!(
            "SET synchronous_commit = off; SET enable_seqscan = off; SET plan_cache_mode = force_generic_plan;
             DO $$ DECLARE n bigint := 0; BEGIN WHILE n < {} LOOP CASE n % {} {cases} END CASE; n := n + 1; END LOOP; END $$;
             CHECKPOINT",
            self.transactions / 10,
            tables.len(),
        ));
    }
}

/// The usual alternative to capture: a trigger that writes old and new rows to an indexed table.
pub const AUDIT_TRIGGER: &str = "
    CREATE TABLE audit (seq bigserial PRIMARY KEY, operation int, LIKE orders);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF TG_OP <> 'INSERT' THEN INSERT INTO audit SELECT nextval('audit_seq_seq'), 3, OLD.*; END IF;
        IF TG_OP <> 'DELETE' THEN INSERT INTO audit SELECT nextval('audit_seq_seq'), 4, NEW.*; END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION audit()";

/// `pgbench` scripts for a table made by [`create_for_pgbench`].
pub const INSERT_ONE: &str = "INSERT INTO orders VALUES (nextval('ids'), 1, 'new', 12.34, 'forty characters of text, more or less..', now());";
pub const UPDATE_ONE: &str =
    "\\set id random(1, 100000)\nUPDATE orders SET amount = amount + 1, updated = now() WHERE id = :id;";

/// Makes `orders` with 100,000 rows.
pub fn create_for_pgbench(db: &Database) {
    db.sql(&format!(
        "CREATE TABLE orders ({}); INSERT INTO orders SELECT {} FROM generate_series(1, 100000) AS i;
         CREATE SEQUENCE ids START 100001; VACUUM ANALYZE orders",
        ORDERS.columns, ORDERS.row
    ));
}
