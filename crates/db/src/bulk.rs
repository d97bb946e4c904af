//! Moving many rows into a table, and out of PostgreSQL in binary form.

use std::io::{BufRead, Write};

use rowtide_model::Value;

use crate::postgres::copy::{self, BINARY_HEADER, BINARY_TRAILER};
use crate::{Connection, Engine, Error, Result, quote};

/// How much `COPY` data is gathered before it is sent.
const PIECE_BYTES: usize = 128 * 1024;

fn destination(table: &str, columns: &[&str]) -> String {
    format!("{table} ({})", columns.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", "))
}

/// Inserts every row that `produce` hands over, in constant memory. `table` is SQL.
pub fn insert(
    db: &mut Connection,
    table: &str,
    columns: &[&str],
    produce: impl FnOnce(&mut dyn FnMut(&[Value]) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let into = destination(table, columns);
    if db.engine() == Engine::Sqlite {
        let slots = vec!["?"; columns.len()].join(", ");
        // A table's own ON CONFLICT clause must not drop rows.
        let sql = format!("INSERT OR ABORT INTO {into} VALUES ({slots})");
        let mut statement = db.sqlite().raw().prepare_cached(&sql)?;
        return produce(&mut |row| {
            for (place, value) in row.iter().enumerate() {
                statement.raw_bind_parameter(place + 1, crate::sqlite::Param(value))?;
            }
            Ok(statement.raw_execute().map(drop)?)
        });
    }
    let mut writer = db.postgres().client().copy_in(&format!("COPY {into} FROM STDIN"))?;
    let mut piece = copy::Rows::new(copy::Format::Text);
    produce(&mut |row| {
        row.iter().for_each(|value| piece.value(value));
        piece.end_row();
        if piece.len() >= PIECE_BYTES {
            writer.write_all(&piece.take_bytes())?;
        }
        Ok(())
    })?;
    writer.write_all(&piece.take_bytes())?;
    Ok(writer.finish().map(drop)?)
}

/// The same for runs of whole rows in PostgreSQL's binary `COPY` format.
pub fn insert_binary(
    db: &mut Connection,
    table: &str,
    columns: &[&str],
    produce: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let sql = format!("COPY {} FROM STDIN (FORMAT binary)", destination(table, columns));
    let mut writer = db.postgres().client().copy_in(&sql)?;
    writer.write_all(BINARY_HEADER)?;
    produce(&mut |rows| Ok(writer.write_all(rows)?))?;
    writer.write_all(BINARY_TRAILER)?;
    Ok(writer.finish().map(drop)?)
}

/// Hands each row of a PostgreSQL query to `visit` in binary `COPY` format, unparsed.
pub fn read_binary(
    db: &mut Connection,
    query: &str,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut reader = db.postgres().client().copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT binary)"))?;
    let mut header = BINARY_HEADER;
    loop {
        // The protocol promises one message a row, and the driver gives one message at a time.
        let message = reader.fill_buf()?;
        let size = message.len();
        if size == 0 {
            return Ok(());
        }
        let row = message.strip_prefix(std::mem::take(&mut header));
        match row.ok_or_else(|| Error::failed("the server's COPY format is unknown"))? {
            BINARY_TRAILER | [] => {}
            row => visit(row)?,
        }
        reader.consume(size);
    }
}
