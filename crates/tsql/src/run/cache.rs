//! Parsed batches, which all sessions share, and each session's plans.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::backend::lock;
use crate::bind::Binder;
use crate::catalog::{self, Entry};
use crate::error::{Ends, Result};
use crate::plan::{Needs, Plan};
use crate::syntax::{self, Program};
use crate::{Session, security};

/// A full cache is emptied. What is in use is back after one miss, and nothing is kept per hit.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_PLANS: usize = 1000;
const MAX_PLAN_NODES: usize = 100_000;
const MAX_CACHED_BATCH_BYTES: usize = 64 << 10;

/// Another program's change to a table that a session remembers is noticed after this long at most.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// Change tables and the like have no stamp, so no plan is kept for longer than this.
const PLAN_LIFETIME: Duration = Duration::from_secs(2);

/// By the text of the parameters, and then of the batch.
#[derive(Default)]
pub struct Programs(Mutex<(HashMap<String, HashMap<String, Arc<Program>>>, usize)>);

impl Programs {
    pub fn parse(&self, parameters: &str, text: &str) -> Result<Arc<Program>> {
        if let Some(program) = lock(&self.0).0.get(parameters).and_then(|texts| texts.get(text)) {
            return Ok(program.clone());
        }
        let parsed = syntax::parse(parameters, text);
        if let Some(error) = parsed.errors.into_iter().next() {
            return Err(error.ends(Ends::Scope));
        }
        let (program, size) = (Arc::new(parsed.program), parameters.len() + text.len());
        if size <= MAX_CACHED_BATCH_BYTES {
            let (programs, total) = &mut *lock(&self.0);
            if *total + size > MAX_TEXT_BYTES {
                (*programs, *total) = Default::default();
            }
            *total += size;
            programs.entry(parameters.into()).or_default().insert(text.into(), program.clone());
        }
        Ok(program)
    }
}

#[derive(Default)]
pub struct Plans {
    by_statement: HashMap<u64, Arc<Planned>>,
    /// The server's count of changes to any catalog, when the plans were made.
    catalog_version: u64,
    nodes: usize,
}

pub struct Planned {
    pub plan: Plan,
    needs: Needs,
    made: Instant,
    database: Arc<str>,
    row_limit: u64,
    identity_insert: Option<(Arc<str>, i32)>,
}

impl Planned {
    pub(super) fn uses_temporaries(&self) -> bool {
        !self.needs.temporaries.is_empty()
    }
}

impl Session {
    pub(crate) fn module(&self, entry: &Entry) -> Result<Arc<Program>> {
        self.server.programs().parse("", entry.note.as_deref().unwrap_or_default())
    }

    pub(crate) fn forget_catalog(&mut self) {
        self.plans = Plans { catalog_version: self.server.catalog_version(), ..Plans::default() };
        self.links.iter_mut().for_each(|link| link.forget_catalog());
    }

    /// Forgets what is remembered of the catalog, if any of it has changed.
    pub(crate) fn check_catalog(&mut self) -> Result<()> {
        let mut has_changed = self.plans.catalog_version != self.server.catalog_version();
        let is_due = |link: &&mut crate::backend::Link| {
            !link.stamps.is_empty() && link.stamps_checked.elapsed() > CHECK_INTERVAL
        };
        while !has_changed && let Some(link) = self.links.iter_mut().find(is_due) {
            link.stamps_checked = Instant::now();
            let (ids, known): (Vec<_>, Vec<_>) = link.stamps.iter().copied().unzip();
            let database = link.database.clone();
            has_changed =
                self.switched(&database, |session| session.look_up(|db| catalog::stamp(db, &ids)))? != known;
        }
        if has_changed {
            self.forget_catalog();
        }
        Ok(())
    }

    /// The plan of the statement with this id, once its rights have been checked. With no id it is not kept.
    pub(crate) fn plan(
        &mut self,
        id: Option<u64>,
        bind: impl Fn(&mut Binder) -> Result<Plan>,
    ) -> Result<Arc<Planned>> {
        self.check_catalog()?;
        let planned = match id
            .and_then(|id| self.plans.by_statement.get(&id))
            .filter(|planned| self.is_current(planned))
        {
            Some(planned) => planned.clone(),
            None => self.plan_anew(id, bind)?,
        };
        for (index, (database, access)) in planned.needs.rights.iter().enumerate() {
            if !access.columns.is_empty() || !planned.needs.unless_unread.contains(&index) {
                self.within(database, |session| security::check(session, access))?;
            }
        }
        Ok(planned)
    }

    fn is_current(&self, planned: &Planned) -> bool {
        planned.database == self.database
            && (planned.row_limit, &planned.identity_insert)
                == (self.options.row_limit, &self.options.identity_insert)
            && planned.made.elapsed() < PLAN_LIFETIME
            && planned.needs.temporaries.iter().all(|table| self.is_visible(table))
    }

    fn plan_anew(
        &mut self,
        id: Option<u64>,
        bind: impl Fn(&mut Binder) -> Result<Plan>,
    ) -> Result<Arc<Planned>> {
        let attempt = |session: &mut Session| {
            let mut binder = Binder::new(session);
            bind(&mut binder).map(|plan| (plan, binder.nodes, binder.needs))
        };
        let (plan, nodes, needs) = match attempt(self) {
            // Another program may have added the column just now.
            Err(error) if error.sql.number == 207 => {
                self.forget_catalog();
                attempt(self)
            }
            outcome => outcome,
        }
        .map_err(|error| error.ends(Ends::Scope))?;
        let (row_limit, identity_insert) = (self.options.row_limit, self.options.identity_insert.clone());
        let planned = Arc::new(Planned {
            plan,
            needs,
            made: Instant::now(),
            database: self.database.clone(),
            row_limit,
            identity_insert,
        });
        if self.plans.by_statement.len() >= MAX_PLANS || self.plans.nodes > MAX_PLAN_NODES {
            (self.plans.by_statement, self.plans.nodes) = Default::default();
        }
        if let Some(id) = id.filter(|_| !planned.needs.is_for_once) {
            self.plans.nodes += nodes;
            self.plans.by_statement.insert(id, planned.clone());
        }
        Ok(planned)
    }
}
