//! What a sync is to do, as the source database stores it.

mod columns;
mod define;
mod request;
mod rules;

use std::collections::BTreeMap;

use rowtide_db::catalog::{Selection, TableKind};
use rowtide_model::TableName;
use rowtide_sqlserver::Url;
use serde::{Deserialize, Serialize};

pub(crate) use self::columns::{KnownColumn, KnownTable};
pub use self::define::{Outline, TableOutline, define, preview};
pub use self::request::{FeedKind, Mask, Mode, Names, OnGap, OnReject, Request, Times};
use crate::feed::Source;
use crate::upstream::Naming;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Definition {
    /// With no password.
    pub url: String,
    /// The SQL Server that it reads, with no password.
    pub from: Option<String>,
    pub state_url: Option<String>,
    pub mode: Mode,
    pub feed: FeedKind,
    pub on_gap: OnGap,
    pub on_reject: OnReject,
    pub schema: Option<String>,
    pub names: Names,
    pub times: Times,
    pub patterns: Vec<Selection>,
    /// Set by the first mask or column list. From then on, no column comes in unless it is named.
    pub is_restricted: bool,
    /// By the source's name.
    pub tables: BTreeMap<String, KnownTable>,
}

impl Definition {
    pub fn new(url: &str, mode: Mode, feed: FeedKind) -> Definition {
        Definition {
            url: url.into(),
            from: None,
            state_url: None,
            mode,
            feed,
            on_gap: OnGap::default(),
            on_reject: OnReject::default(),
            schema: None,
            names: Names::default(),
            times: Times::default(),
            patterns: Vec::new(),
            is_restricted: false,
            tables: BTreeMap::new(),
        }
    }

    pub fn server(&self) -> rowtide_db::Result<Option<Url>> {
        self.from.as_deref().map(str::parse).transpose()
    }

    pub fn naming(&self) -> Naming {
        if self.from.is_some() { Naming::SqlServer } else { Naming::Home }
    }

    pub fn wants(&self, table: &TableName) -> bool {
        self.tables.contains_key(&table.to_string())
            || self.patterns.iter().any(|pattern| pattern.takes(table, TableKind::Ordinary))
    }

    /// Follows the source's new tables and changed columns. Returns what the user should know.
    pub fn follow(&mut self, sources: &[Source]) -> Vec<String> {
        // No rule was written with a new table in mind.
        let admits_tables = !self.is_restricted && self.tables.values().all(|table| table.filter.is_none());
        let mut notices = Vec::new();
        for source in sources {
            let name = &source.name;
            match self.tables.get_mut(&name.to_string()) {
                Some(known) => notices.extend(known.follow(source, self.is_restricted)),
                None if source.key.is_empty() => {
                    notices.push(format!("{name} has no key, so it is not synced"))
                }
                None if admits_tables => _ = self.tables.insert(name.to_string(), KnownTable::new(source)),
                None => notices.push(format!("the new table {name} stays out until `rowtide sync` names it")),
            }
        }
        notices
    }
}
