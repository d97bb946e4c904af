use std::fmt;

/// The declared length of a variable-length type: bytes, or UTF-16 units for `nvarchar`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Length {
    Limit(u16),
    Max,
}

/// A SQL Server data type. The number in a time type is its digits of a second, 0 to 7.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SqlType {
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Real,
    Float,
    /// Also `numeric`, which differs only in name.
    Decimal {
        precision: u8,
        scale: u8,
    },
    SmallMoney,
    Money,
    Char(u16),
    VarChar(Length),
    NChar(u16),
    NVarChar(Length),
    Binary(u16),
    VarBinary(Length),
    Date,
    Time(u8),
    SmallDateTime,
    DateTime,
    DateTime2(u8),
    DateTimeOffset(u8),
    UniqueIdentifier,
}

impl SqlType {
    /// The type of an object's name.
    pub const SYSNAME: SqlType = SqlType::NVarChar(Length::Limit(128));

    /// The name without length, precision or scale.
    pub fn name(self) -> &'static str {
        match self {
            SqlType::Bit => "bit",
            SqlType::TinyInt => "tinyint",
            SqlType::SmallInt => "smallint",
            SqlType::Int => "int",
            SqlType::BigInt => "bigint",
            SqlType::Real => "real",
            SqlType::Float => "float",
            SqlType::Decimal { .. } => "decimal",
            SqlType::SmallMoney => "smallmoney",
            SqlType::Money => "money",
            SqlType::Char(_) => "char",
            SqlType::VarChar(_) => "varchar",
            SqlType::NChar(_) => "nchar",
            SqlType::NVarChar(_) => "nvarchar",
            SqlType::Binary(_) => "binary",
            SqlType::VarBinary(_) => "varbinary",
            SqlType::Date => "date",
            SqlType::Time(_) => "time",
            SqlType::SmallDateTime => "smalldatetime",
            SqlType::DateTime => "datetime",
            SqlType::DateTime2(_) => "datetime2",
            SqlType::DateTimeOffset(_) => "datetimeoffset",
            SqlType::UniqueIdentifier => "uniqueidentifier",
        }
    }

    /// The length of a text or binary type.
    pub fn length(self) -> Option<Length> {
        match self {
            SqlType::Char(length) | SqlType::NChar(length) | SqlType::Binary(length) => {
                Some(Length::Limit(length))
            }
            SqlType::VarChar(length) | SqlType::NVarChar(length) | SqlType::VarBinary(length) => Some(length),
            _ => None,
        }
    }

    /// The digits of a second that a type with a time of day shows.
    pub fn second_digits(self) -> Option<u8> {
        match self {
            SqlType::Time(digits) | SqlType::DateTime2(digits) | SqlType::DateTimeOffset(digits) => {
                Some(digits)
            }
            SqlType::DateTime => Some(3),
            SqlType::SmallDateTime => Some(0),
            _ => None,
        }
    }
}

/// The type as T-SQL declares it: `nvarchar(max)`, `decimal(10,2)`.
impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match (self, self.length()) {
            (_, Some(Length::Max)) => f.write_str("(max)"),
            (_, Some(Length::Limit(length))) => write!(f, "({length})"),
            (SqlType::Decimal { precision, scale }, _) => write!(f, "({precision},{scale})"),
            (SqlType::Time(digits) | SqlType::DateTime2(digits) | SqlType::DateTimeOffset(digits), _) => {
                write!(f, "({digits})")
            }
            _ => Ok(()),
        }
    }
}

/// A column of a result set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlColumn {
    /// Empty for an expression with no alias.
    pub name: String,
    pub sql_type: SqlType,
    pub nullable: bool,
    pub identity: bool,
    pub computed: bool,
}

impl SqlColumn {
    /// An ordinary column that may hold NULL.
    pub fn new(name: impl Into<String>, sql_type: SqlType) -> SqlColumn {
        SqlColumn { name: name.into(), sql_type, nullable: true, identity: false, computed: false }
    }
}
