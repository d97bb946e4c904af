//! How a primary key's columns are read back from text and compared.

use rowtide_db::{Connection, Result, params, quote};

use crate::TrackedTable;
use crate::source::KeyPart;

pub(crate) fn key_parts(db: &mut Connection, table: &TrackedTable) -> Result<Vec<KeyPart>> {
    // An extension's type has its `=` outside our search path. A domain is read as its base, since an
    // old key need not meet today's constraints.
    let found: Vec<(String, Option<String>, String)> = db.query(
        "SELECT (WITH RECURSIVE types AS (
                     SELECT oid, typbasetype FROM pg_type WHERE oid = atttypid
                     UNION ALL SELECT base.oid, base.typbasetype FROM types JOIN pg_type base ON base.oid = types.typbasetype)
                 SELECT format_type(oid, -1) FROM types WHERE typbasetype = 0),
                nullif(indcollation[place], 0)::regcollation::text,
                format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
         FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) AS place
         JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
         JOIN pg_opclass class ON class.oid = indclass[place]
         JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3)
         JOIN pg_operator operator ON operator.oid = amopopr
         WHERE indrelid = $1 AND indisprimary ORDER BY place",
        params![table.source.id],
    )?;
    let parts = table.key.iter().zip(found).map(|(column, (base_type, collation, equals))| KeyPart {
        name: quote(&column.name),
        in_source: quote(&column.name),
        base_type,
        shown_type: column.portable_type.clone(),
        collation,
        equals,
    });
    Ok(parts.collect())
}
