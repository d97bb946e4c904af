//! Application locks: `sp_getapplock` and its kin.
//!
//! A resource has two keys, each held shared or exclusively. All modes take the first, and `Update`
//! the second as well. On PostgreSQL the keys are advisory locks, so they hold across processes.

mod embedded;

use std::sync::Arc;
use std::time::Duration;

use ring::digest::{SHA256, digest};
use rowtide_db::Engine;
use rowtide_model::tsql::SqlValue;

pub use self::embedded::Table;
use super::{EachRow, Function, Given, SystemProcedure};
use crate::Session;
use crate::backend::Intent;
use crate::error::{Error, Result};
use crate::extension::ProcedureCall;

pub const PROCEDURES: &[SystemProcedure] = &[
    SystemProcedure {
        name: "sp_getapplock",
        parameters:
            "@Resource nvarchar(255) = NULL, @LockMode varchar(32), @LockOwner varchar(32) = 'Transaction',
            @LockTimeout int = NULL, @DbPrincipal sysname = 'public'",
        run: get,
    },
    SystemProcedure {
        name: "sp_releaseapplock",
        parameters: "@Resource nvarchar(255) = NULL, @LockOwner varchar(32) = 'Transaction', @DbPrincipal sysname = 'public'",
        run: give_up,
    },
];

pub const FUNCTIONS: &[Function] = &[Function {
    name: "applock_mode",
    parameters: "sysname, nvarchar(255), varchar(32)",
    returns: "nvarchar(32)",
    evaluate: held_mode,
    each_row: EachRow::Refused,
}];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Shared,
    Update,
    Exclusive,
}

const MODES: [(&str, Mode); 3] =
    [("Shared", Mode::Shared), ("Update", Mode::Update), ("Exclusive", Mode::Exclusive)];

/// How a request ended, as `sp_getapplock` returns it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Deadlock = -3,
    TimedOut = -1,
    Granted = 0,
    GrantedAfterWait = 1,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    number: i64,
    is_exclusive: bool,
}

/// One owner's hold on one resource. It keeps every mode that it has asked for until its last release.
struct Hold {
    resource: Resource,
    count: u32,
    mode: Mode,
    keys: Vec<Key>,
}

#[derive(PartialEq)]
struct Resource {
    database: Arc<str>,
    number: i64,
    ends_with_transaction: bool,
}

/// A session's locks.
#[derive(Default)]
pub struct Held(Vec<Hold>);

impl Held {
    pub fn has_any_in(&self, database: &str) -> bool {
        self.0.iter().any(|hold| *hold.resource.database == *database)
    }
}

impl Resource {
    fn new(session: &Session, name: &SqlValue, owner: &SqlValue, principal: &SqlValue) -> Result<Resource> {
        let name =
            name.text().ok_or_else(|| Error::new(1224, "An invalid application lock resource was given."))?;
        let ends_with_transaction = match owner.name().unwrap_or("Transaction").to_ascii_lowercase().as_str()
        {
            "transaction" => true,
            "session" => false,
            other => {
                return Err(Error::new(15625, format!("Option '{other}' not recognized for '@LockOwner'.")));
            }
        };
        let principal = principal.name().unwrap_or("public").to_lowercase();
        let digest = digest(&SHA256, format!("{principal}\0{name}").as_bytes());
        let number = i64::from_le_bytes(std::array::from_fn(|index| digest.as_ref()[index])) & !1;
        Ok(Resource { database: session.database.clone(), number, ends_with_transaction })
    }

    fn keys(&self, mode: Mode) -> Vec<Key> {
        let update = Key { number: self.number + 1, is_exclusive: true };
        let main = Key { number: self.number, is_exclusive: mode == Mode::Exclusive };
        if mode == Mode::Update { vec![update, main] } else { vec![main] }
    }
}

fn get(call: &mut ProcedureCall) -> Result<i32> {
    let [name, mode, owner, timeout, principal] = call.given();
    let session = &mut *call.session;
    let (resource, asked) =
        (Resource::new(session, &name, &owner, &principal)?, mode.name().unwrap_or_default());
    let (_, mode) =
        MODES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(asked)).ok_or_else(|| {
            Error::unsupported(format_args!("the lock mode '{asked}'; use Shared, Update or Exclusive"))
        })?;
    if resource.ends_with_transaction && session.transaction.count == 0 {
        return Err(Error::new(
            15626,
            "You attempted to acquire a transactional application lock without an active transaction.",
        ));
    }
    let timeout = timeout
        .int()
        .map_or(session.options.lock_timeout, |given| given.try_into().ok().map(Duration::from_millis));
    let (keys, mut status) = (resource.keys(mode), Status::Granted);
    for (taken, key) in keys.iter().enumerate() {
        match lock(session, *key, timeout) {
            Ok(granted) if granted >= Status::Granted => status = status.max(granted),
            refused => {
                unlock(session, &resource.database, &keys[..taken]);
                return refused.map(|status| status as i32);
            }
        }
    }
    let holds = &mut session.system.locks.0;
    match holds.iter_mut().find(|hold| hold.resource == resource) {
        Some(hold) => {
            (hold.count, hold.mode) = (hold.count + 1, hold.mode.max(mode));
            hold.keys.extend(keys);
        }
        None => holds.push(Hold { resource, count: 1, mode, keys }),
    }
    Ok(status as i32)
}

fn give_up(call: &mut ProcedureCall) -> Result<i32> {
    let [name, owner, principal] = call.given();
    let resource = Resource::new(call.session, &name, &owner, &principal)?;
    let Some(hold) = call.session.system.locks.0.iter_mut().find(|hold| hold.resource == resource) else {
        let name = name.text().unwrap_or_default();
        return Err(Error::new(
            1223,
            format!("Cannot release the application lock '{name}' because it is not currently held."),
        ));
    };
    hold.count -= 1;
    release_those(call.session, |hold| hold.count == 0);
    Ok(0)
}

fn held_mode(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let resource = Resource::new(session, &arguments[1], &arguments[2], &arguments[0])?;
    let hold = session.system.locks.0.iter().find(|hold| hold.resource == resource);
    Ok(hold.map_or("NoLock", |hold| MODES[hold.mode as usize].0).into())
}

/// Frees the transaction's locks or, with `all`, the session's too.
pub(super) fn release(session: &mut Session, all: bool) {
    release_those(session, |hold| all || hold.resource.ends_with_transaction);
}

fn release_those(session: &mut Session, test: impl Fn(&Hold) -> bool) {
    for hold in session.system.locks.0.extract_if(.., |hold| test(hold)).collect::<Vec<_>>() {
        unlock(session, &hold.resource.database, &hold.keys);
    }
}

fn call_of(function: &str, key: Key) -> String {
    format!("SELECT {function}{}({})", if key.is_exclusive { "" } else { "_shared" }, key.number)
}

fn lock(session: &mut Session, key: Key, timeout: Option<Duration>) -> Result<Status> {
    if session.engine() == Engine::Sqlite {
        return embedded::lock_key(session, key, timeout);
    }
    if session.look_up(|db| Ok(db.query_one(&call_of("pg_try_advisory_lock", key), &[])?))? {
        return Ok(Status::Granted);
    }
    // The procedure's options end with it.
    session.options.lock_timeout = timeout;
    let link = session.enter(Intent::Catalog)?;
    let status = match link.batch(&call_of("pg_advisory_lock", key)) {
        Ok(()) => return Ok(Status::GrantedAfterWait),
        Err(error) if error.sql.number == 1222 => Status::TimedOut,
        Err(error) if error.sql.number == 1205 => Status::Deadlock,
        Err(error) => return Err(error),
    };
    link.end_statement(false).map(|()| status)
}

fn unlock(session: &mut Session, database: &Arc<str>, keys: &[Key]) {
    for key in keys {
        match session.links.iter_mut().find(|link| link.database == *database).map(|link| link.connection()) {
            // A connection that has broken holds nothing.
            Some(db) if db.engine() == Engine::Postgres => {
                drop(db.batch(&call_of("pg_advisory_unlock", *key)))
            }
            _ => session.server.system().locks.unlock(database, session.id, *key),
        }
    }
}
