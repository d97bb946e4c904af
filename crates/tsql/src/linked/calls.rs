//! `EXEC … AT`, and procedures of linked servers.

use rowtide_model::tsql::{Argument, Done, Output, Sink, SqlValue};

use super::peer::Request;
use super::pool::{self, Lease, Purpose};
use super::shipment::{self, name_there};
use super::worker::Event;
use crate::backend::lock;
use crate::error::{Error, Result};
use crate::syntax::{self, ObjectName};
use crate::{Session, types};

type Returned = (i32, Vec<Output>);

/// The first argument is the server. The others stand for the text's `?` marks.
pub fn execute_at(
    session: &mut Session,
    text: &str,
    arguments: &[Argument],
    sink: &mut dyn Sink,
) -> Result<Returned> {
    let Some((Argument { value: SqlValue::Text(server), .. }, values)) = arguments.split_first() else {
        return Err(Error::new(7202, "The server of EXEC … AT must be a name."));
    };
    let names: Vec<_> = (0..values.len()).map(shipment::parameter_name).collect();
    let request = shipment::prepared(syntax::name_parameters(text, &names)?, values.to_vec());
    let (status, mut outputs) = exchange(session, server, request, sink)?;
    // The call had two arguments before the values, and the statement has one.
    outputs.iter_mut().for_each(|output| output.ordinal -= 1);
    Ok((status, typed(outputs, arguments)?))
}

pub fn call(
    session: &mut Session,
    name: &ObjectName,
    arguments: &[Argument],
    sink: &mut dyn Sink,
) -> Result<Returned> {
    let request = Request::Call(name_there(name), arguments.to_vec());
    let (status, outputs) = exchange(session, name.server.as_deref().unwrap_or_default(), request, sink)?;
    Ok((status, typed(outputs, arguments)?))
}

fn typed(outputs: Vec<Output>, arguments: &[Argument]) -> Result<Vec<Output>> {
    let converted = |output: Output| {
        let sql_type = arguments[usize::from(output.ordinal)].sql_type;
        let value = types::convert(output.value, output.sql_type, sql_type, None)?;
        Ok(Output { sql_type, value, ..output })
    };
    outputs.into_iter().map(converted).collect()
}

fn exchange(session: &mut Session, server: &str, request: Request, sink: &mut dyn Sink) -> Result<Returned> {
    let pool = session.as_statement(|session| pool::find(session, server, Purpose::Call))?;
    if session.options.format_only {
        return Ok((0, Vec::new()));
    }
    super::refuse_in_function(session)?;
    if !pool.address.options.calls_unpromoted {
        super::refuse_in_transaction(session, server)?;
    }
    let mut lease = Lease::take(session, pool.clone())?;
    lease.needs_reset = true;
    let counts = !session.options.no_count;
    let mut pass_on = |event| {
        Ok(match event {
            Event::Columns(columns) => sink.columns(&columns),
            Event::Row(row) => sink.row(&row),
            Event::Done(done) if !done.failed => {
                sink.done(Done { count: done.count.filter(|_| counts), in_procedure: true, ..done })
            }
            Event::Message(notice) => sink.message(&notice),
            Event::Flush => sink.flush(),
            _ => Ok(()),
        }?)
    };
    let answer = lease.exchange(request, &mut pass_on);
    // It may have altered a table.
    lock(&pool.descriptions).clear();
    let answer = answer?;
    if answer.is_in_transaction {
        let message =
            format!("The call left a transaction open on linked server \"{server}\". It is rolled back.");
        return Err(Error::new(266, message));
    }
    session.last.row_count = answer.count;
    Ok((answer.called.status.unwrap_or(0), answer.called.outputs))
}
