use rowtide_model::tsql::{Decimal, Length, SqlColumn, SqlType, SqlValue};

use super::{COLLATION, FIXED, NO_LENGTH, NULL_CHUNKS, id, scalar};
use crate::token::put_utf16;

/// The id of a column whose values have no length before them. .NET's SqlClient reads every column
/// of one size that cannot be NULL that way, whichever id it was given.
fn bare_id(column: &SqlColumn) -> Option<u8> {
    if column.nullable {
        return None;
    }
    let &(_, bare, with_length, _) = FIXED.iter().find(|fixed| fixed.0 == column.sql_type)?;
    (bare != with_length).then_some(bare)
}

pub fn put_column_type(out: &mut Vec<u8>, column: &SqlColumn) {
    match bare_id(column) {
        Some(id) => out.push(id),
        None => put_type(out, column.sql_type),
    }
}

/// How a column's values are sent, as [`put_column_type`] has declared.
#[derive(Clone, Copy)]
pub struct CellFormat {
    sql_type: SqlType,
    framing: Framing,
}

/// What stands before a value.
#[derive(Clone, Copy)]
enum Framing {
    Nothing,
    OneByte,
    /// With the most bytes that the value may have.
    TwoBytes(u16),
    Chunks,
}

impl CellFormat {
    pub fn of(column: &SqlColumn) -> CellFormat {
        let nullable = CellFormat::nullable(column.sql_type);
        bare_id(column).map_or(nullable, |_| CellFormat { framing: Framing::Nothing, ..nullable })
    }

    fn nullable(sql_type: SqlType) -> CellFormat {
        let framing = match (sql_type.length(), byte_limit(sql_type)) {
            (None, _) => Framing::OneByte,
            (_, Some(limit)) => Framing::TwoBytes(limit),
            (_, None) => Framing::Chunks,
        };
        CellFormat { sql_type, framing }
    }

    /// `None`, with part of the value written, if it cannot be sent as this type without loss.
    #[inline]
    pub fn put(self, out: &mut Vec<u8>, value: &SqlValue) -> Option<()> {
        let (start, sql_type) = (out.len(), self.sql_type);
        match (self.framing, value) {
            (Framing::Nothing, _) => scalar::encode(out, sql_type, value)?,
            (Framing::OneByte, SqlValue::Null) => out.push(0),
            (Framing::TwoBytes(_), SqlValue::Null) => out.extend(NO_LENGTH.to_le_bytes()),
            (Framing::Chunks, SqlValue::Null) => out.extend(NULL_CHUNKS.to_le_bytes()),
            (Framing::OneByte, _) => {
                out.push(0);
                scalar::encode(out, sql_type, value)?;
                out[start] = (out.len() - start - 1) as u8;
            }
            (Framing::TwoBytes(limit), _) => {
                out.extend([0; 2]);
                put_content(out, sql_type, value)?;
                let room = usize::from(limit).checked_sub(out.len() - start - 2)?;
                if room > 0 && !padding(sql_type).is_empty() {
                    out.extend(padding(sql_type).iter().cycle().take(room));
                }
                let length = (out.len() - start - 2) as u16;
                out[start..start + 2].copy_from_slice(&length.to_le_bytes());
            }
            (Framing::Chunks, _) => {
                // The total length, then one chunk, then the empty chunk that ends the value.
                out.extend([0; 12]);
                put_content(out, sql_type, value)?;
                let length = i32::try_from(out.len() - start - 12).ok()?;
                out[start..start + 4].copy_from_slice(&length.to_le_bytes());
                if length > 0 {
                    out[start + 8..start + 12].copy_from_slice(&length.to_le_bytes());
                    out.extend([0; 4]);
                }
            }
        }
        Some(())
    }
}

/// Declares a type, in the form that can be NULL.
pub fn put_type(out: &mut Vec<u8>, sql_type: SqlType) {
    let (id, collation) = match sql_type {
        SqlType::Decimal { precision, scale } => {
            // SqlBulkCopy sends every decimal at the greatest size, whichever it was told.
            return out.extend([id::DECIMAL, scalar::decimal_size(Decimal::MAX_PRECISION), precision, scale]);
        }
        SqlType::Date => return out.push(id::DATE),
        SqlType::Time(digits) => return out.extend([id::TIME, digits]),
        SqlType::DateTime2(digits) => return out.extend([id::DATETIME2, digits]),
        SqlType::DateTimeOffset(digits) => return out.extend([id::DATETIMEOFFSET, digits]),
        SqlType::Char(_) => (id::CHAR, &COLLATION[..]),
        SqlType::VarChar(_) => (id::VARCHAR, &COLLATION[..]),
        SqlType::NChar(_) => (id::NCHAR, &COLLATION[..]),
        SqlType::NVarChar(_) => (id::NVARCHAR, &COLLATION[..]),
        SqlType::Binary(_) => (id::BINARY, &[][..]),
        SqlType::VarBinary(_) => (id::VARBINARY, &[][..]),
        _ => {
            let fixed = FIXED.iter().filter(|fixed| fixed.0 == sql_type);
            return out.extend(fixed.flat_map(|&(_, _, id, size)| [id, size]));
        }
    };
    out.push(id);
    out.extend(byte_limit(sql_type).unwrap_or(NO_LENGTH).to_le_bytes());
    out.extend(collation);
}

/// `None` for `max`.
fn byte_limit(sql_type: SqlType) -> Option<u16> {
    let Some(Length::Limit(length)) = sql_type.length() else { return None };
    let unit = if matches!(sql_type, SqlType::NChar(_) | SqlType::NVarChar(_)) { 2 } else { 1 };
    Some(length.max(1).saturating_mul(unit).min(8000))
}

/// [`CellFormat::put`], in the form that [`put_type`] declares.
pub fn put_value(out: &mut Vec<u8>, sql_type: SqlType, value: &SqlValue) -> Option<()> {
    CellFormat::nullable(sql_type).put(out, value)
}

#[inline]
fn put_content(out: &mut Vec<u8>, sql_type: SqlType, value: &SqlValue) -> Option<()> {
    match (sql_type, value) {
        (SqlType::NChar(_) | SqlType::NVarChar(_), SqlValue::Text(text)) => put_utf16(out, text),
        (SqlType::Char(_) | SqlType::VarChar(_), SqlValue::Text(text)) => {
            let (bytes, _, lost_characters) = encoding_rs::WINDOWS_1252.encode(text);
            out.extend_from_slice((!lost_characters).then_some(&bytes)?);
        }
        (SqlType::Binary(_) | SqlType::VarBinary(_), SqlValue::Bytes(bytes)) => out.extend_from_slice(bytes),
        _ => return None,
    }
    Some(())
}

fn padding(sql_type: SqlType) -> &'static [u8] {
    match sql_type {
        SqlType::Char(_) => b" ",
        SqlType::NChar(_) => b" \0",
        SqlType::Binary(_) => b"\0",
        _ => b"",
    }
}
