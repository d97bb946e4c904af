use std::io::Take;

use rowtide_model::tsql::{SqlError, SqlType, SqlValue};

use crate::input::{Decoded, Input, malformed};
use crate::token;
use crate::types::TypeInfo;

/// SQL Server's limit for an insert.
const MAX_COLUMNS: u16 = 4096;

/// A bulk load, decoded a row at a time so that it may be of any size.
pub struct BulkLoad<R> {
    input: Take<R>,
    max_row_size: usize,
    columns: Vec<TypeInfo>,
}

impl<R: Input> BulkLoad<R> {
    pub fn start(mut input: R, max_row_size: usize) -> Decoded<BulkLoad<R>> {
        let (token::COLUMNS, count @ 1..=MAX_COLUMNS) = (input.u8()?, input.u16()?) else {
            return Err(malformed("a bulk load does not begin with its columns"));
        };
        let read_column = |_| {
            let _user_type_and_flags = input.array::<6>()?;
            let info = TypeInfo::read_column(&mut input)?;
            input.short_text().map(|_name| info)
        };
        let columns = (0..count).map(read_column).collect::<Decoded<_>>()?;
        Ok(BulkLoad { input: input.take(0), max_row_size, columns })
    }

    pub fn types(&self) -> Vec<SqlType> {
        self.columns.iter().map(|column| column.sql_type).collect()
    }

    pub fn next_row(&mut self) -> Decoded<Option<Vec<SqlValue>>> {
        self.input.set_limit(self.max_row_size as u64);
        match self.input.peek()? {
            None | Some(token::DONE) => return Ok(None),
            Some(token::ROW) => self.input.u8()?,
            Some(other) => return Err(malformed(format_args!("token 0x{other:02X} is not a row"))),
        };
        match self.columns.iter().map(|column| column.read_value(&mut self.input)).collect() {
            Err(_) if self.input.limit() == 0 => {
                let cause = format!("A row of the bulk load is larger than {} bytes.", self.max_row_size);
                Err(SqlError::new(4815, cause))
            }
            row => Decoded::map(row, Some),
        }
    }
}
