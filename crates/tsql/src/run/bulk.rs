//! Inserting rows that come from a procedure or from a client's bulk load.

use std::io;

use rowtide_model::tsql::{
    BulkRows, Command, Done, SessionChange, Sink, SqlColumn, SqlError, SqlType, SqlValue,
};

use super::write::Written;
use crate::Session;
use crate::error::{Error, Result};
use crate::extension::{Right, Rows};
use crate::plan::{Method, Plan};
use crate::syntax::{self, Execute, InsertBulk, InsertRows, WriteKind};
use crate::tree::{Expr, Op};

/// How many rows of a bulk load are held at a time.
const CHUNK_ROWS: usize = 10_000;

/// Keeps result sets, and passes on the rest if there is anyone to take it.
pub struct Collector<'a> {
    pub results: Vec<(Vec<SqlType>, Rows)>,
    pub outer: Option<&'a mut dyn Sink>,
}

impl Sink for Collector<'_> {
    fn columns(&mut self, columns: &[SqlColumn]) -> io::Result<()> {
        self.results.push((columns.iter().map(|column| column.sql_type).collect(), Vec::new()));
        Ok(())
    }

    fn row(&mut self, row: &[SqlValue]) -> io::Result<()> {
        self.results.last_mut().into_iter().for_each(|(_, rows)| rows.push(row.to_vec()));
        Ok(())
    }

    fn done(&mut self, done: Done) -> io::Result<()> {
        self.outer.as_mut().filter(|_| done.failed).map_or(Ok(()), |outer| outer.done(done))
    }

    fn message(&mut self, message: &SqlError) -> io::Result<()> {
        self.outer.as_mut().map_or(Ok(()), |outer| outer.message(message))
    }

    fn change(&mut self, change: SessionChange) -> io::Result<()> {
        self.outer.as_mut().map_or(Ok(()), |outer| outer.change(change))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.outer.as_mut().map_or(Ok(()), |outer| outer.flush())
    }
}

impl Session {
    /// `INSERT … EXECUTE`
    pub(super) fn insert_execute(
        &mut self,
        id: u64,
        statement: &syntax::DataStatement,
        write: &syntax::Write,
        call: &Execute,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if !write.outputs.is_empty() {
            return Err(Error::new(483, "The OUTPUT clause cannot be used in an INSERT...EXEC statement."));
        }
        if write.top.is_some() {
            return Err(Error::unsupported("TOP in INSERT … EXECUTE"));
        }
        self.begin_implicitly(sink)?;
        let mut collector = Collector { results: Vec::new(), outer: Some(sink) };
        self.execute(id, call, &mut collector)?;
        let results = collector.results;
        let count = self.as_statement(|session| {
            if statement.remote.is_some() {
                let planned = session.plan(None, |binder| binder.statement_anywhere(statement))?;
                let Plan::Remote(plan) = &planned.plan else { unreachable!("its target is remote") };
                return crate::linked::run(session, plan, results, sink).map(|(_, count)| count);
            }
            let insert = |(types, rows): (Vec<SqlType>, Rows)| {
                let planned =
                    session.plan(None, |binder| binder.supplied_insert(write, &types).map(Plan::from))?;
                let Plan::Write(write) = &planned.plan else { unreachable!("it was planned as one") };
                session.run_write(write, rows).map(|written| written.count)
            };
            results.into_iter().map(insert).sum()
        })?;
        self.report(Command::Insert, Written { count, result: None }, sink)
    }

    pub(super) fn load(
        &mut self,
        bulk: InsertBulk,
        next: &mut BulkRows,
        types: &[SqlType],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        self.begin_implicitly(sink)?;
        let count = self.as_statement(|session| {
            let planned = session.plan_load(&bulk, types)?;
            let Plan::Write(write) = &planned.plan else { unreachable!("it was planned as one") };
            let mut count = 0;
            loop {
                let rows = std::iter::from_fn(|| next().transpose())
                    .take(CHUNK_ROWS)
                    .collect::<Result<Rows, _>>()?;
                let is_last = rows.len() < CHUNK_ROWS;
                count += session.run_write(write, rows)?.count;
                if is_last {
                    return Ok(count);
                }
            }
        })?;
        self.last.row_count = count;
        Ok(sink.done(Done {
            command: Command::Insert,
            count: Some(count),
            failed: false,
            in_procedure: false,
        })?)
    }

    /// A load that names the identity column keeps its values. One that keeps no NULLs takes defaults
    /// for them.
    fn plan_load(
        &mut self,
        bulk: &InsertBulk,
        types: &[SqlType],
    ) -> Result<std::sync::Arc<super::cache::Planned>> {
        let table = self.table(&bulk.table)?.ok_or_else(|| Error::invalid_object(&bulk.table))?;
        let keeps_identity = table.identity().is_some()
            && bulk.columns.iter().any(|name| table.position(name) == table.identity());
        if keeps_identity && !table.is_temporary() {
            self.within(&table.database, |session| session.require(Right::Alter, &bulk.table))?;
        }
        let kind = WriteKind::Insert { columns: bulk.columns.clone(), rows: InsertRows::DefaultValues };
        let insert = syntax::Write {
            top: None,
            target: bulk.table.clone(),
            hints: Default::default(),
            kind,
            outputs: Vec::new(),
        };
        let outer = std::mem::replace(
            &mut self.options.identity_insert,
            keeps_identity.then(|| (table.database.clone(), table.entry.id)),
        );
        let planned = self.plan(None, |binder| {
            let mut write = binder.supplied_insert(&insert, types)?;
            let Method::Staged(staged) = &mut write.method else { unreachable!("supplied rows are staged") };
            let arm = &mut staged.arms[0];
            for (column, value) in
                arm.columns.iter().map(|column| &table.columns[*column]).zip(&mut arm.values)
            {
                if let Some(text) = column.default.as_ref().filter(|_| !bulk.keeps_nulls) {
                    *value = Expr::new(
                        Op::Coalesce,
                        vec![value.clone(), binder.default_text(text, column, &table.database)?],
                        value.ty,
                    );
                }
            }
            Ok(write.into())
        });
        self.options.identity_insert = outer;
        planned
    }
}
