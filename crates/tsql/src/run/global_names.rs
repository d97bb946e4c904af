//! The names of `##tables`.
//!
//! Such a table lasts as long as its session, like SQL Server's. But it is a temporary table of that
//! session's connection, so another session that names it must be told, and not find nothing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use crate::backend::lock;
use crate::error::{Error, Result};

/// Keeps a name for the session with this id, until it is dropped.
pub type Claim = Arc<u16>;

#[derive(Default)]
pub struct GlobalNames(Mutex<HashMap<String, Weak<u16>>>);

pub fn is_global(name: &str) -> bool {
    name.starts_with("##")
}

impl GlobalNames {
    pub fn claim(&self, name: &str, session: u16) -> Result<Claim> {
        let mut names = lock(&self.0);
        names.retain(|_, claim| claim.strong_count() > 0);
        let slot = names.entry(name.to_lowercase()).or_default();
        let claim = slot.upgrade().unwrap_or_else(|| Arc::new(session));
        *slot = Arc::downgrade(&claim);
        if *claim == session { Ok(claim) } else { Err(Error::name_taken(name)) }
    }

    pub fn refuse_foreign(&self, name: &str, session: u16) -> Result<()> {
        match lock(&self.0).get(&name.to_lowercase()).and_then(Weak::upgrade) {
            Some(owner) if *owner != session => Err(Error::unsupported(format_args!(
                "using {name}, a global temporary table of another session"
            ))),
            _ => Ok(()),
        }
    }
}
