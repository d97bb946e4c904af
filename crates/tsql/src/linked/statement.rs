//! Statements that run whole on a linked server.

use rowtide_model::tsql::{Argument, Command, Sink, SqlColumn, SqlType, SqlValue, bracketed};

use super::pool::{self, Lease, Purpose};
use super::shipment::{self, MAX_PARAMETERS, Shipment, about_data};
use super::worker::Event;
use crate::Session;
use crate::error::Result;
use crate::extension::Rows;
use crate::plan::RowSource;
use crate::types;

/// The most that one `VALUES` may have.
const MAX_ROWS: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;

pub struct RemotePlan {
    pub shipment: Shipment,
    pub action: RemoteAction,
}

pub enum RemoteAction {
    Select,
    /// The other tables that it reads are first copied into temporary ones there.
    Change(Command, Vec<LocalRows>),
    /// The shipment lacks its `VALUES`.
    Insert(LocalRows),
}

pub struct LocalRows {
    pub columns: Vec<SqlColumn>,
    pub rows: RowSource,
}

/// What a remote statement calls the copy of another server's table.
pub fn copy_name(index: usize) -> String {
    format!("#rowtide{}", index + 1)
}

/// `supplied` are the result sets of an `INSERT … EXECUTE`. Returns the count of rows.
pub fn run(
    session: &mut Session,
    RemotePlan { shipment, action }: &RemotePlan,
    supplied: Vec<(Vec<SqlType>, Rows)>,
    sink: &mut dyn Sink,
) -> Result<(Command, u64)> {
    let pool = pool::find(session, &shipment.server, Purpose::Data)?;
    if !matches!(action, RemoteAction::Select) {
        if session.options.format_only {
            return Ok((Command::Other, 0));
        }
        super::refuse_in_function(session)?;
        super::refuse_in_transaction(session, &shipment.server)?;
    }
    let arguments = shipment.arguments(session)?;
    let mut lease = Lease::take(session, pool)?;
    let command = match action {
        RemoteAction::Select => Command::Select,
        RemoteAction::Change(command, copies) => {
            for (index, rows) in copies.iter().enumerate() {
                copy(session, &mut lease, &copy_name(index), rows)?;
            }
            *command
        }
        RemoteAction::Insert(rows) => {
            let inserter = Inserter::new(&mut lease, &shipment.text, arguments);
            return Ok((Command::Insert, inserter.insert(session, rows, supplied).map_err(about_data)?));
        }
    };
    let request = shipment::prepared(settings(session) + &shipment.text, arguments);
    let mut pass_on = |event| match event {
        Event::Columns(columns) if command == Command::Select => Ok(sink.columns(&columns)?),
        Event::Row(row) if command == Command::Select => Ok(sink.row(&row)?),
        _ => Ok(()),
    };
    Ok((command, lease.exchange(request, &mut pass_on).map_err(about_data)?.count))
}

fn settings(session: &Session) -> String {
    let mut settings = shipment::settings(session);
    if session.options.row_limit > 0 {
        settings += &format!("SET ROWCOUNT {}; ", session.options.row_limit);
    }
    if session.options.format_only {
        settings += "SET FMTONLY ON; ";
    }
    settings
}

fn copy(session: &mut Session, lease: &mut Lease, name: &str, rows: &LocalRows) -> Result<()> {
    let declaration = |SqlColumn { name, sql_type, .. }: &SqlColumn| {
        let collation = if types::is_text(*sql_type) { " COLLATE DATABASE_DEFAULT" } else { "" };
        format!("{} {sql_type}{collation} NULL", bracketed(name))
    };
    let columns: Vec<_> = rows.columns.iter().map(declaration).collect();
    lease.batch(&format!("CREATE TABLE {name} ({})", columns.join(", ")))?;
    Inserter::new(lease, &format!("INSERT INTO {name}"), Vec::new())
        .insert(session, rows, Vec::new())
        .map(drop)
}

/// Sends rows many at a time. If that takes several statements, they share a transaction.
struct Inserter<'a> {
    lease: &'a mut Lease,
    head: &'a str,
    /// Those of the head, and then those of the rows that have gathered.
    arguments: Vec<Argument>,
    head_arguments: usize,
    rows: Vec<String>,
    bytes: usize,
    count: u64,
    has_begun: bool,
}

impl<'a> Inserter<'a> {
    fn new(lease: &'a mut Lease, head: &'a str, arguments: Vec<Argument>) -> Inserter<'a> {
        let head_arguments = arguments.len();
        Inserter {
            lease,
            head,
            arguments,
            head_arguments,
            rows: Vec::new(),
            bytes: 0,
            count: 0,
            has_begun: false,
        }
    }

    /// After a failure, the lease's reset rolls back.
    fn insert(
        mut self,
        session: &mut Session,
        own: &LocalRows,
        supplied: Vec<(Vec<SqlType>, Rows)>,
    ) -> Result<u64> {
        let types: Vec<_> = own.columns.iter().map(|column| column.sql_type).collect();
        session.each_row(&own.rows, &mut |row| self.add(std::mem::take(row), &types).map(|()| true))?;
        for (types, rows) in supplied {
            rows.into_iter().try_for_each(|row| self.add(row, &types))?;
        }
        self.send()?;
        if self.has_begun {
            self.lease.batch("COMMIT")?;
        }
        Ok(self.count)
    }

    fn add(&mut self, row: Vec<SqlValue>, types: &[SqlType]) -> Result<()> {
        let has_room = self.rows.len() < MAX_ROWS && self.arguments.len() + types.len() <= MAX_PARAMETERS;
        if !has_room || self.bytes > CHUNK_BYTES {
            if !std::mem::replace(&mut self.has_begun, true) {
                self.lease.batch("BEGIN TRANSACTION")?;
            }
            self.send()?;
        }
        let first = self.arguments.len();
        let names: Vec<_> = (first..first + types.len()).map(shipment::parameter_name).collect();
        self.rows.push(format!("({})", names.join(", ")));
        self.bytes += shipment::weight(&row);
        self.arguments.extend(row.into_iter().zip(types).map(|(value, ty)| shipment::argument(value, *ty)));
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let text = format!("{} VALUES {}", self.head, std::mem::take(&mut self.rows).join(", "));
        let head = self.arguments[..self.head_arguments].to_vec();
        let request = shipment::prepared(text, std::mem::replace(&mut self.arguments, head));
        self.bytes = 0;
        self.count += self.lease.exchange(request, &mut |_| Ok(()))?.count;
        Ok(())
    }
}
