/// What a column holds, in terms that every engine has a counterpart for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Bool,
    SmallInt,
    Int,
    BigInt,
    Real,
    Double,
    /// Precision and scale, if declared.
    Decimal(Option<(u32, i32)>),
    /// Text padded to this many characters.
    Char(u32),
    /// The most characters, if declared.
    Text(Option<u32>),
    Bytes,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Uuid,
    Json,
    /// Known only by its text form: arrays, ranges, geometry and the like.
    Other,
    /// A SQLite column with no type.
    Any,
}
