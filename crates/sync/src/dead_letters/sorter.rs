//! Delivering a batch without the rows that the target rejects.
//!
//! Letters are in the source and the checkpoint may be in the target, so the two cannot commit together.
//! Letters are written first. If the target's commit then fails, the batch is read again, and each of
//! its rows once more replaces the letter with its *identity*. That is the row's key, so a replay never
//! undoes a later change. In a history, where every change counts, it is the change's place in the log.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rowtide_db::{Connection, Result, Value, params};
use sha2::{Digest, Sha256};

use super::{counted, forget, read};
use crate::definition::{Definition, Mode, OnReject};
use crate::json;
use crate::rows::{Encoding, Net, Row, Rows, Spool, Writer};
use crate::shape::{Form, Shape};
use crate::target::{Action, Checkpoint, Place, Rejection, Step, Target};

type Identity = Vec<u8>;

/// An event starts with its LSN, seqval and operation.
const PLACE_IN_LOG: usize = 3;

pub(crate) struct Sorter {
    db: Connection,
    sync: String,
    is_history: bool,
    on_reject: OnReject,
    /// By table. Some may have been discarded.
    waiting: HashMap<String, HashSet<Identity>>,
}

impl Sorter {
    pub fn open(mut db: Connection, sync: &str, definition: &Definition) -> Result<Sorter> {
        let mut waiting = HashMap::<_, HashSet<_>>::new();
        let stored = "SELECT source_table, identity FROM rowtide.dead_letters WHERE sync = $1";
        for (table, identity) in db.query(stored, params![sync])? {
            waiting.entry(table).or_default().insert(identity);
        }
        let is_history = definition.mode == Mode::History;
        Ok(Sorter { db, sync: sync.into(), is_history, on_reject: definition.on_reject, waiting })
    }

    pub fn deliver(
        &mut self,
        target: &mut dyn Target,
        steps: Vec<Step>,
        checkpoint: &Checkpoint,
    ) -> Result<()> {
        steps.iter().try_for_each(|step| self.forget_replaced(step))?;
        match self.on_reject {
            OnReject::Stop => target.commit(&steps, checkpoint),
            OnReject::DeadLetter => self.sort(target, steps, checkpoint),
        }
    }

    /// Commits the steps, less each row that the target rejects.
    pub fn sort(
        &mut self,
        target: &mut dyn Target,
        mut steps: Vec<Step>,
        checkpoint: &Checkpoint,
    ) -> Result<()> {
        loop {
            let Err(error) = target.commit(&steps, checkpoint) else { return Ok(()) };
            let rejections = if error.is_transient() { Vec::new() } else { target.rejections(&steps)? };
            let (mut remaining, mut has_shrunk) = (Vec::new(), false);
            for (place, step) in steps.into_iter().enumerate() {
                let own: Vec<_> = rejections.iter().filter(|rejection| rejection.step == place).collect();
                if own.is_empty() {
                    remaining.push(step);
                    continue;
                }
                let rest = without(&step, &own)?;
                has_shrunk |= rest.len() > 1 || row_count(&rest[0]) < row_count(&step);
                self.store(&step, &own).map_err(|failure| failure.context(error.cause()))?;
                remaining.extend(rest);
            }
            if !has_shrunk {
                return Err(error);
            }
            steps = remaining;
        }
    }

    /// The step that delivers a table's letters which are asked for since the request `done`, and
    /// the last request's number. The letters of `done` and earlier have been delivered, and go.
    pub fn requested(&mut self, shape: &Arc<Shape>, done: i64) -> Result<Option<(Step, i64)>> {
        let (sync, table) = (&self.sync, shape.source.to_string());
        if !self.waiting.contains_key(&table) {
            return Ok(None);
        }
        let arguments = params![sync, &table, done];
        counted(&mut self.db, sync, |db| {
            let delivered =
                "DELETE FROM rowtide.dead_letters WHERE sync = $1 AND source_table = $2 AND replay <= $3";
            db.execute(delivered, arguments)
        })?;
        let requests: Vec<(Identity, i64)> = self.db.query(
            "SELECT identity, replay FROM rowtide.dead_letters
             WHERE sync = $1 AND source_table = $2 AND replay > $3 ORDER BY rejected_at",
            arguments,
        )?;
        let Some(last) = requests.iter().map(|(_, request)| *request).max() else { return Ok(None) };
        let spool = Spool::default();
        let mut writer = Writer::new(&spool, Encoding::Values);
        for (identity, _) in requests {
            if let Some(letter) = read(&mut self.db, sync, &table, &identity)? {
                writer.values(&letter.row_in(shape))?;
            }
        }
        let action = match shape.form {
            Form::Events => Action::Append(Place::Table, writer.finish()?),
            _ => Action::Merge(Place::Table, Net { changed: writer.finish()?, ..Net::default() }),
        };
        Ok(Some((Step { shape: shape.clone(), action }, last)))
    }

    fn forget_replaced(&mut self, step: &Step) -> Result<()> {
        let table = step.shape.source.to_string();
        let Some(waiting) = self.waiting.get(&table).filter(|waiting| !waiting.is_empty()) else {
            return Ok(());
        };
        if matches!(step.action, Action::BeginLoad(_)) && !self.is_history {
            self.waiting.remove(&table);
            return forget(&mut self.db, &self.sync, Some(&table)).map(drop);
        }
        let mut replaced = HashSet::new();
        self.for_each_identity(step, |identity, _| replaced.extend(waiting.get(&identity).cloned()))?;
        if replaced.is_empty() {
            return Ok(());
        }
        let delete =
            "DELETE FROM rowtide.dead_letters WHERE sync = $1 AND source_table = $2 AND identity = $3";
        counted(&mut self.db, &self.sync, |db| {
            let mut identities = replaced.iter();
            identities.try_for_each(|it| db.execute(delete, params![&self.sync, &table, &it[..]]).map(drop))
        })?;
        self.waiting.entry(table).or_default().retain(|identity| !replaced.contains(identity));
        Ok(())
    }

    /// Stores each rejected row, unless a later row of the step replaces it.
    fn store(&mut self, step: &Step, rejections: &[&Rejection]) -> Result<()> {
        let identities: Vec<_> = rejections.iter().map(|it| self.identity(&step.shape, &it.row)).collect();
        let mut last_rows: HashMap<_, Option<Vec<u8>>> = identities.iter().map(|it| (it, None)).collect();
        self.for_each_identity(step, |identity, row| {
            if let Some(last) = last_rows.get_mut(&identity) {
                *last = Some(row.into());
            }
        })?;
        let (table, shape) = (step.shape.source.to_string(), json::write(&step.shape));
        counted(&mut self.db, &self.sync, |db| {
            for (Rejection { row, error, .. }, identity) in rejections.iter().zip(&identities) {
                let fields = Row::encode(row);
                if last_rows[identity].as_ref().is_some_and(|last| *last != fields) {
                    continue;
                }
                let now = db.now()?;
                db.execute(
                    "INSERT INTO rowtide.dead_letters VALUES ($1, $2, $3, $4, $5, $6, $7, NULL)
                     ON CONFLICT (sync, source_table, identity)
                     DO UPDATE SET shape = $4, fields = $5, cause = $6, replay = NULL",
                    params![
                        &self.sync,
                        &table,
                        &identity[..],
                        &shape,
                        fields,
                        error.cause().replace('\0', "\\0"),
                        now
                    ],
                )?;
            }
            Ok(())
        })?;
        rejections.iter().for_each(|it| tracing::warn!("a row is set aside: {}", it.error.cause()));
        self.waiting.entry(table).or_default().extend(identities);
        Ok(())
    }

    /// Visits the step's rows and deleted keys, in the order in which they take effect.
    fn for_each_identity(&self, step: &Step, mut visit: impl FnMut(Identity, &[u8])) -> Result<()> {
        for rows in step.action.rows() {
            rows.for_each(|row| {
                visit(self.identity(&step.shape, &row.values()?), row.bytes());
                Ok(())
            })?;
        }
        let Action::Merge(_, net) = &step.action else { return Ok(()) };
        net.deleted.for_each(|key| {
            visit(digest(&key.values()?), &[]);
            Ok(())
        })
    }

    fn identity(&self, shape: &Shape, row: &[Value]) -> Identity {
        let lead = if self.is_history { &row[..PLACE_IN_LOG] } else { &[] };
        digest(lead.iter().chain(shape.key.iter().map(|&place| &row[place])))
    }
}

fn digest<'a>(values: impl IntoIterator<Item = &'a Value>) -> Identity {
    let texts: Vec<_> = values.into_iter().map(|value| Value::Text(value.to_string())).collect();
    Sha256::digest(Row::encode(&texts)).to_vec()
}

fn row_count(step: &Step) -> usize {
    step.action.rows().iter().map(|rows| rows.len()).sum()
}

/// The steps that do what this one does, but for the rejected rows.
fn without(step: &Step, rejections: &[&Rejection]) -> Result<Vec<Step>> {
    let rejected: HashSet<_> = rejections.iter().map(|rejection| Row::encode(&rejection.row)).collect();
    let rest = |rows: &Rows| rows.without(&rejected);
    let actions = match &step.action {
        Action::Append(place, rows) => vec![Action::Append(*place, rest(rows)?)],
        Action::Merge(place, net) => {
            let net =
                Net { new: rest(&net.new)?, changed: rest(&net.changed)?, deleted: net.deleted.clone() };
            vec![Action::Merge(*place, net)]
        }
        // The rows are in the load already.
        Action::Publish(_) if step.shape.form != Form::Events => {
            let key =
                |rejection: &&Rejection| step.shape.key.iter().map(|&at| rejection.row[at].clone()).collect();
            let deleted = Rows::of(&rejections.iter().map(key).collect::<Vec<_>>())?;
            vec![Action::Merge(Place::Load, Net { deleted, ..Net::default() }), step.action.clone()]
        }
        other => vec![other.clone()],
    };
    Ok(actions.into_iter().map(|action| Step { shape: step.shape.clone(), action }).collect())
}
