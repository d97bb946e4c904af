//! A Meilisearch server's URL.

use std::fmt;

use rowtide_db::{Error, Result, Stop};
use rowtide_model::TableName;

use super::Meilisearch;
use crate::Job;
use crate::definition::{Definition, Mode};
use crate::target::service::Service;
use crate::target::url::{Login, Options, Secret, plain_name};
use crate::target::{Nature, Target, http};

#[derive(Clone)]
pub struct Settings {
    /// With no slash at its end.
    pub(super) server: String,
    pub(super) key: Secret,
    view: Option<String>,
    /// By the source table's name.
    views: Vec<(String, String)>,
}

impl Settings {
    pub fn parse(scheme: &str, rest: &str) -> Result<Settings> {
        let (place, mut options) = Options::split_off(rest, '?')?;
        let (login, place) = Login::split_off(place)?;
        if !login.user.is_empty() {
            return Err(Error::invalid("Meilisearch has no user names")
                .fix("set ROWTIDE_MEILISEARCH_KEY, or write :KEY@ before the host"));
        }
        let server = format!("{scheme}://{}", place.trim_end_matches('/'));
        http::parse_url(&server)?;
        let settings = Settings {
            server,
            key: options.secret("ROWTIDE_MEILISEARCH_KEY", login.password)?,
            view: options.text("view"),
            views: options.family("view."),
        };
        options.finish().map(|()| settings)
    }

    /// The view that gives the table's documents.
    pub(super) fn view_of(&self, table: &TableName) -> Option<&str> {
        let own = self.views.iter().find(|(name, _)| names(name, table));
        own.map(|(_, view)| view).or(self.view.as_ref()).map(String::as_str)
    }
}

fn names(text: &str, table: &TableName) -> bool {
    text.eq_ignore_ascii_case(&table.table) || text.eq_ignore_ascii_case(&table.to_string())
}

impl Service for Settings {
    fn label(&self) -> &'static str {
        "meilisearch"
    }

    fn nature(&self) -> Nature {
        Nature::Tables
    }

    fn name_of(&self, table: &TableName) -> String {
        match table.schema.as_str() {
            "public" | "main" | "dbo" => plain_name(&table.table, "-"),
            schema => plain_name(&format!("{schema}_{}", table.table), "-"),
        }
    }

    fn check(&self, definition: &Definition) -> Result<()> {
        let tables = || definition.tables.values().map(|table| &table.name);
        if definition.mode != Mode::Mirror {
            return Err(Error::invalid("an index holds a table's present rows").fix("leave out --mode"));
        }
        if let Some((name, _)) = self.views.iter().find(|(name, _)| !tables().any(|table| names(name, table)))
        {
            return Err(Error::invalid(format!("view.{name} names none of the tables to sync")));
        }
        if self.view.is_some() && tables().count() > self.views.len() + 1 {
            return Err(
                Error::invalid("one view cannot stand for several tables").fix("write view.TABLE=VIEW")
            );
        }
        if definition.is_restricted && tables().any(|table| self.view_of(table).is_some()) {
            return Err(Error::invalid("masks and column lists do not apply to a view")
                .fix("choose and hide columns in the view itself"));
        }
        Ok(())
    }

    fn open(&self, job: &Job, stop: &Stop) -> Result<Box<dyn Target>> {
        Ok(Box::new(Meilisearch::open(self, job, stop)?))
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "meilisearch+{}", self.server)
    }
}
