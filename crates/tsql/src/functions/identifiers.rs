//! New identifiers, and hashes.

use std::sync::atomic::{AtomicU64, Ordering};

use md5::Digest;
use ring::digest;
use rowtide_db::random;
use rowtide_db::sqlite::folded;
use rowtide_model::tsql::{Guid, SqlType, SqlValue};

use super::Takes::{Any, Text};
use super::{Builtin, Input, int};
use crate::error::{Error, Result};
use crate::tree::{Expr, Op};
use crate::types;

pub(super) const ALL: &[Builtin] = &[
    Builtin::new("newid", &[], guid, |_| Ok(random::uuid().into())).sql("gen_random_uuid()").volatile(),
    Builtin::new("newsequentialid", &[], guid, sequential_id).volatile(),
    Builtin::new("checksum", &[Any], int, checksum).sql_by(checksum_on_postgres).taking_nulls(),
    Builtin::new("hashbytes", &[Text, Any], |_| types::binary_type(Some(8000)), hash)
        .sql_by(hash_on_postgres),
];

fn guid(_: &[Expr]) -> SqlType {
    SqlType::UniqueIdentifier
}

/// Values that compare equal have one checksum. That is all that SQL Server documents of its own.
fn checksum(input: &Input) -> Result<SqlValue> {
    let bytes = match &input.values[0] {
        SqlValue::Null => return Ok(i32::MAX.into()),
        SqlValue::Text(text) => folded(text.trim_end_matches(' ')).collect::<String>().into_bytes(),
        SqlValue::Bytes(bytes) => types::trim_zeros(bytes).to_vec(),
        SqlValue::DateTimeOffset(moment) => moment.utc().unwrap_or_default().to_string().into_bytes(),
        SqlValue::Guid(guid) => guid.0.to_vec(),
        _ => return Err(Error::unsupported(format_args!("CHECKSUM of {}", input.types[0].name()))),
    };
    let hash = i32::from_le_bytes(*md5::Md5::digest(bytes).first_chunk().expect("MD5 has 16 bytes"));
    // It is often given to ABS.
    Ok(hash.max(-i32::MAX).into())
}

/// Of `NEWID()`, it is the usual way to give each row a random number.
fn checksum_on_postgres(args: &[Expr], _: SqlType) -> Option<String> {
    let is_random = matches!(args[0].op, Op::Function(function) if function.name == "newid");
    is_random.then(|| "(floor(random() * 4294967295) - 2147483647)::int".into())
}

/// The clock goes in the last two groups, which sort first.
fn sequential_id(_: &Input) -> Result<SqlValue> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_max(jiff::Timestamp::now().as_nanosecond() as u64, Ordering::Relaxed);
    let (clock, Guid(mut bytes)) = (NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes(), random::uuid());
    bytes[10..].copy_from_slice(&clock[..6]);
    bytes[8..10].copy_from_slice(&clock[6..]);
    Ok(Guid(bytes).into())
}

fn hash(input: &Input) -> Result<SqlValue> {
    let bytes = types::convert(input.values[1].clone(), input.types[1], types::binary_type(None), None)?;
    let SqlValue::Bytes(bytes) = bytes else { return Ok(SqlValue::Null) };
    let algorithm = match input.text(0).to_ascii_uppercase().as_str() {
        "MD5" => return Ok(md5::Md5::digest(bytes).to_vec().into()),
        "SHA" | "SHA1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        "SHA2_256" => &digest::SHA256,
        "SHA2_512" => &digest::SHA512,
        other => return Err(Error::unsupported(format_args!("the hash algorithm {other}"))),
    };
    Ok(digest::digest(algorithm, &bytes).as_ref().into())
}

fn hash_on_postgres(args: &[Expr], _: SqlType) -> Option<String> {
    let SqlValue::Text(algorithm) = args[0].as_literal()? else { return None };
    let bytes = match args[1].ty {
        text if types::is_national(text) => "pg_temp.tsql_utf16({1})",
        text if types::is_text(text) => "convert_to({1}, 'WIN1252')",
        SqlType::Binary(_) | SqlType::VarBinary(_) => "{1}",
        _ => return None,
    };
    match algorithm.to_ascii_uppercase().as_str() {
        "MD5" => Some(format!("decode(md5({bytes}), 'hex')")),
        "SHA2_256" => Some(format!("sha256({bytes})")),
        "SHA2_512" => Some(format!("sha512({bytes})")),
        _ => None,
    }
}
