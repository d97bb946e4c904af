//! The names of types.

use rowtide_model::tsql::{Length, SqlType};

use super::Parser;
use crate::error::{Error, Result};

/// The standard's names, and SQL Server's for them. Longer ones come first.
const SYNONYMS: [(&str, &str); 10] = [
    ("NATIONAL CHARACTER VARYING", "nvarchar"),
    ("NATIONAL CHAR VARYING", "nvarchar"),
    ("NATIONAL CHARACTER", "nchar"),
    ("NATIONAL CHAR", "nchar"),
    ("CHARACTER VARYING", "varchar"),
    ("CHAR VARYING", "varchar"),
    ("BINARY VARYING", "varbinary"),
    ("DOUBLE PRECISION", "float"),
    ("CHARACTER", "char"),
    ("INTEGER", "int"),
];

impl Parser<'_> {
    /// A length that is left out is 1 in a declaration, and 30 in a conversion.
    pub(super) fn data_type(&mut self, default_length: u16) -> Result<SqlType> {
        if self.at("CURSOR") {
            return Err(self.unsupported("a cursor variable"));
        }
        let at = self.position();
        self.eat("SYS .");
        let name = match self.choose(&SYNONYMS) {
            Some(name) => name.to_owned(),
            None => self.name_parts()?.join(".").to_ascii_lowercase(),
        };
        let sql_type = match name.as_str() {
            "bit" => SqlType::Bit,
            "tinyint" => SqlType::TinyInt,
            "smallint" => SqlType::SmallInt,
            "int" => SqlType::Int,
            "bigint" => SqlType::BigInt,
            "real" => SqlType::Real,
            "float" if self.size(1..=53, 53)? <= 24 => SqlType::Real,
            "float" => SqlType::Float,
            "decimal" | "numeric" | "dec" => self.decimal()?,
            "smallmoney" => SqlType::SmallMoney,
            "money" => SqlType::Money,
            "char" => SqlType::Char(self.size(1..=8000, default_length)?),
            "nchar" => SqlType::NChar(self.size(1..=4000, default_length)?),
            "binary" => SqlType::Binary(self.size(1..=8000, default_length)?),
            "varchar" => SqlType::VarChar(self.length(8000, default_length)?),
            "nvarchar" => SqlType::NVarChar(self.length(4000, default_length)?),
            "varbinary" => SqlType::VarBinary(self.length(8000, default_length)?),
            "sysname" => SqlType::SYSNAME,
            "text" => SqlType::VarChar(Length::Max),
            "ntext" => SqlType::NVarChar(Length::Max),
            "image" => SqlType::VarBinary(Length::Max),
            "date" => SqlType::Date,
            "time" => SqlType::Time(self.size(0..=7, 7)? as u8),
            "smalldatetime" => SqlType::SmallDateTime,
            "datetime" => SqlType::DateTime,
            "datetime2" => SqlType::DateTime2(self.size(0..=7, 7)? as u8),
            "datetimeoffset" => SqlType::DateTimeOffset(self.size(0..=7, 7)? as u8),
            "uniqueidentifier" => SqlType::UniqueIdentifier,
            _ => {
                // Parsing goes on, so that each later use of the variable is not reported as well.
                self.errors.push(Error::unsupported(format_args!("the data type {name}")).at(at));
                SqlType::NVarChar(Length::Max)
            }
        };
        Ok(sql_type)
    }

    fn length(&mut self, limit: u16, default: u16) -> Result<Length> {
        if self.eat("( MAX )") { Ok(Length::Max) } else { self.size(1..=limit, default).map(Length::Limit) }
    }

    fn size(&mut self, allowed: std::ops::RangeInclusive<u16>, default: u16) -> Result<u16> {
        if self.at("(") { self.parenthesized(|parser| parser.number_in(allowed)) } else { Ok(default) }
    }

    fn decimal(&mut self) -> Result<SqlType> {
        if !self.at("(") {
            return Ok(SqlType::Decimal { precision: 18, scale: 0 });
        }
        self.parenthesized(|parser| {
            let precision = parser.number_in(1..=38)?;
            let scale = parser.after(",", |parser| parser.number_in(0..=precision))?.unwrap_or(0);
            Ok(SqlType::Decimal { precision: precision as u8, scale: scale as u8 })
        })
    }

    fn number_in(&mut self, allowed: std::ops::RangeInclusive<u16>) -> Result<u16> {
        let at = self.position();
        let size = self.integer()?;
        u16::try_from(size).ok().filter(|size| allowed.contains(size)).ok_or_else(|| {
            let (low, high) = (allowed.start(), allowed.end());
            Error::syntax(
                131,
                format!("The size ({size}) given to the type is outside the range {low} to {high}."),
            )
            .at(at)
        })
    }
}
