use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use rowtide_model::tsql::{Decimal, Length, SqlType, SqlValue};

use super::{COLLATION, FIXED, NO_LENGTH, NULL_CHUNKS, id, scalar};
use crate::client::CodePage;
use crate::input::{Decoded, Input, append_utf16, malformed, unsupported, utf16};

/// A type that a client declared. `text`, `ntext`, `image` and `xml` arrive as the `max` types.
#[derive(Clone, Copy, Debug)]
pub struct TypeInfo {
    pub sql_type: SqlType,
    framing: Framing,
    /// Of a text type.
    collation: [u8; 5],
    encoding: &'static Encoding,
}

/// How a value's length, and NULL, are told.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Framing {
    /// No length; a size of 0 is the untyped NULL.
    Fixed(u8),
    OneByte,
    TwoBytes,
    FourBytes,
    /// Like `FourBytes`, after a text pointer. Bulk rows use it.
    Pointer,
    Chunks,
    Xml,
}

impl TypeInfo {
    fn new(sql_type: SqlType, framing: Framing) -> TypeInfo {
        TypeInfo { sql_type, framing, collation: COLLATION, encoding: WINDOWS_1252 }
    }

    pub fn read(input: &mut impl Input) -> Decoded<TypeInfo> {
        let id = input.u8()?;
        let sql_type = match id {
            id::NULL => return Ok(TypeInfo::new(SqlType::NVarChar(Length::Limit(1)), Framing::Fixed(0))),
            id::VARBINARY | id::BINARY | id::VARCHAR | id::CHAR | id::NVARCHAR | id::NCHAR => {
                let size = input.u16()?;
                let framing = if size == NO_LENGTH { Framing::Chunks } else { Framing::TwoBytes };
                return TypeInfo::new(sized_type(id, size), framing).with_collation(input);
            }
            id::IMAGE | id::TEXT | id::NTEXT => {
                input.u32()?;
                return TypeInfo::new(sized_type(id, NO_LENGTH), Framing::FourBytes).with_collation(input);
            }
            id::XML if input.u8()? == 0 => return Ok(TypeInfo::new(sized_type(id, NO_LENGTH), Framing::Xml)),
            id::XML => return Err(unsupported("XML schema collections")),
            id::TABLE => return Err(unsupported("table-valued parameters")),
            id::USER_DEFINED => return Err(unsupported("CLR types")),
            id::VARIANT => return Err(unsupported("sql_variant parameters")),
            id::DECIMAL | id::NUMERIC => match input.array()? {
                [_, precision, scale] if precision.max(scale) <= Decimal::MAX_PRECISION => {
                    SqlType::Decimal { precision: precision.max(scale).max(1), scale }
                }
                _ => return Err(malformed("a decimal has more than 38 digits")),
            },
            id::DATE => SqlType::Date,
            id::TIME => SqlType::Time(second_digits(input)?),
            id::DATETIME2 => SqlType::DateTime2(second_digits(input)?),
            id::DATETIMEOFFSET => SqlType::DateTimeOffset(second_digits(input)?),
            _ => return TypeInfo::read_fixed(id, input),
        };
        Ok(TypeInfo::new(sql_type, Framing::OneByte))
    }

    /// Reads the type of a bulk load's column.
    pub fn read_column(input: &mut impl Input) -> Decoded<TypeInfo> {
        let mut info = TypeInfo::read(input)?;
        if info.framing == Framing::FourBytes {
            let table_name = input.u16()?;
            input.text(table_name)?;
            info.framing = Framing::Pointer;
        }
        Ok(info)
    }

    /// Reads the type of a column that a server sends, whose `varchar` may have any code page.
    pub fn read_result(input: &mut impl Input, code_page: CodePage) -> Decoded<TypeInfo> {
        let mut info = TypeInfo::read(input)?;
        if info.framing == Framing::FourBytes {
            for _part_of_table_name in 0..input.u8()? {
                let units = input.u16()?;
                input.text(units)?;
            }
            info.framing = Framing::Pointer;
        }
        if matches!(info.sql_type, SqlType::Char(_) | SqlType::VarChar(_)) && info.encoding != UTF_8 {
            let unknown = || unsupported("the code page of a varchar column; cast it to nvarchar");
            info.encoding = code_page(info.collation).ok_or_else(unknown)?;
        }
        Ok(info)
    }

    /// Our `varchar` holds only Windows-1252, so any other becomes `nvarchar`.
    pub fn result_type(&self) -> SqlType {
        match self.sql_type {
            _ if self.encoding == WINDOWS_1252 => self.sql_type,
            SqlType::Char(length @ ..=4000) | SqlType::VarChar(Length::Limit(length @ ..=4000)) => {
                SqlType::NVarChar(Length::Limit(length))
            }
            SqlType::Char(_) | SqlType::VarChar(_) => SqlType::NVarChar(Length::Max),
            other => other,
        }
    }

    fn read_fixed(id: u8, input: &mut impl Input) -> Decoded<TypeInfo> {
        let found = if FIXED.iter().any(|fixed| fixed.2 == id) {
            let size = input.u8()?;
            let fixed = FIXED.iter().find(|fixed| (fixed.2, fixed.3) == (id, size));
            fixed.map(|fixed| TypeInfo::new(fixed.0, Framing::OneByte))
        } else {
            FIXED
                .iter()
                .find(|fixed| fixed.1 == id)
                .map(|fixed| TypeInfo::new(fixed.0, Framing::Fixed(fixed.3)))
        };
        found.ok_or_else(|| malformed(format_args!("data type 0x{id:02X} is unknown or has a wrong size")))
    }

    /// Drivers encode `varchar` in the collation that the server announced, unless told to use UTF-8.
    fn with_collation(mut self, input: &mut impl Input) -> Decoded<TypeInfo> {
        const UTF8: u8 = 0x04;
        if !matches!(self.sql_type, SqlType::Binary(_) | SqlType::VarBinary(_)) {
            self.collation = input.array()?;
            self.encoding = if self.collation[3] & UTF8 != 0 { UTF_8 } else { WINDOWS_1252 };
        }
        Ok(self)
    }

    pub fn read_value(&self, input: &mut impl Input) -> Decoded<SqlValue> {
        let mut value = SqlValue::Null;
        self.read_into(&mut value, input, &mut Vec::new()).map(|()| value)
    }

    /// Replaces `value`. Its memory and that of `scratch` are used again, for the rows of a large result.
    #[inline]
    pub fn read_into(
        &self,
        value: &mut SqlValue,
        input: &mut impl Input,
        scratch: &mut Vec<u8>,
    ) -> Decoded<()> {
        scratch.clear();
        if !self.read_bytes(input, scratch)? {
            *value = SqlValue::Null;
            return Ok(());
        }
        let invalid = || malformed(format_args!("a value is not a valid {}", self.sql_type));
        match (self.sql_type, &mut *value) {
            (SqlType::Binary(_) | SqlType::VarBinary(_), SqlValue::Bytes(bytes)) => bytes.clone_from(scratch),
            (SqlType::Binary(_) | SqlType::VarBinary(_), _) => *value = std::mem::take(scratch).into(),
            _ if self.framing == Framing::Xml => {
                *value = utf16(scratch.strip_prefix(b"\xFF\xFE").unwrap_or(scratch))?.into();
            }
            (SqlType::NChar(_) | SqlType::NVarChar(_), SqlValue::Text(text)) => {
                text.clear();
                append_utf16(text, scratch)?;
            }
            (SqlType::NChar(_) | SqlType::NVarChar(_), _) => *value = utf16(scratch)?.into(),
            (SqlType::Char(_) | SqlType::VarChar(_), _) => {
                let text = self.encoding.decode_without_bom_handling_and_without_replacement(scratch);
                *value = text.ok_or_else(invalid)?.into_owned().into();
            }
            (SqlType::Int, SqlValue::Int(number)) if let Ok(bytes) = scratch[..].try_into() => {
                *number = i32::from_le_bytes(bytes).into();
            }
            _ => *value = scalar::decode(self.sql_type, scratch).ok_or_else(invalid)?,
        }
        Ok(())
    }

    /// False for NULL.
    #[inline]
    fn read_bytes(&self, input: &mut impl Input, bytes: &mut Vec<u8>) -> Decoded<bool> {
        const TIMESTAMP_SIZE: u32 = 8;
        let length = match self.framing {
            Framing::Fixed(size) => Some(size.into()).filter(|&size| size > 0),
            Framing::OneByte => Some(input.u8()?.into()).filter(|&length| length > 0),
            Framing::TwoBytes => Some(input.u16()?).filter(|&length| length != NO_LENGTH).map(u32::from),
            Framing::FourBytes => Some(input.u32()?).filter(|&length| length != u32::MAX),
            Framing::Pointer => match input.u8()? {
                0 => None,
                size => Some(input.vec(u32::from(size) + TIMESTAMP_SIZE).and_then(|_| input.u32())?),
            },
            Framing::Chunks | Framing::Xml => return read_chunks(input, bytes),
        };
        length.map_or(Ok(false), |length| input.append(length, bytes).map(|()| true))
    }
}

fn read_chunks(input: &mut impl Input, bytes: &mut Vec<u8>) -> Decoded<bool> {
    if u64::from_le_bytes(input.array()?) == NULL_CHUNKS {
        return Ok(false);
    }
    while let length @ 1.. = input.u32()? {
        input.append(length, bytes)?;
    }
    Ok(true)
}

/// The text or binary type that holds `size` bytes.
fn sized_type(id: u8, size: u16) -> SqlType {
    let is_wide = matches!(id, id::NVARCHAR | id::NCHAR | id::NTEXT | id::XML);
    let length = match size {
        ..=8000 => Length::Limit((if is_wide { size / 2 } else { size }).max(1)),
        _ => Length::Max,
    };
    match (id, length) {
        (id::BINARY, Length::Limit(length)) => SqlType::Binary(length),
        (id::CHAR, Length::Limit(length)) => SqlType::Char(length),
        (id::NCHAR, Length::Limit(length)) => SqlType::NChar(length),
        (id::BINARY | id::VARBINARY | id::IMAGE, _) => SqlType::VarBinary(length),
        _ if is_wide => SqlType::NVarChar(length),
        _ => SqlType::VarChar(length),
    }
}

fn second_digits(input: &mut impl Input) -> Decoded<u8> {
    Some(input.u8()?).filter(|&digits| digits <= 7).ok_or_else(|| malformed("a time's scale is above 7"))
}
