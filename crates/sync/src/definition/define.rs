//! From a request to a stored definition.

use std::sync::Arc;

use rowtide_db::catalog::{self, Selection};
use rowtide_db::state::binding;
use rowtide_db::{Connection, Error, Result, Stop};
use rowtide_model::TableName;
use rowtide_sqlserver::Url;

use super::rules::Scope;
use super::{Definition, FeedKind, KnownTable, Mask, Mode, Request};
use crate::extract::Extraction;
use crate::feed::Source;
use crate::registry::{self, Stored};
use crate::run::{Job, no_server};
use crate::shape::name_clash;
use crate::target::{Address, Nature};
use crate::upstream::{Naming, Upstream, with_upstream};

/// What a sync does, or would do.
#[derive(Clone, Debug)]
pub struct Outline {
    pub name: String,
    pub mode: Mode,
    pub feed: FeedKind,
    /// With no password.
    pub target: String,
    pub tables: Vec<TableOutline>,
}

#[derive(Clone, Debug)]
pub struct TableOutline {
    pub source: TableName,
    pub target: TableName,
    /// The target's names, each with its mask.
    pub columns: Vec<(String, Mask)>,
    pub filter: Option<String>,
    /// Whether its feed has yet to be turned on.
    pub needs_enabling: bool,
}

/// Stores the sync, or adds to it. Nothing is enabled or stored unless all of the request can be met.
pub fn define(db: &mut Connection, request: &Request, stop: &Stop) -> Result<Job> {
    let draft = Draft::new(db, request)?;
    with_upstream!(db, &draft.server.clone(), &draft.address, |db| store(db, draft, stop))
}

fn store<U: Upstream>(db: &mut U, mut draft: Draft, stop: &Stop) -> Result<Job> {
    draft.resolve(db)?;
    let request = draft.request;
    let is_captured_here =
        U::IS_HOME && draft.feed == FeedKind::Cdc && rowtide_capture::is_installed(db.home())?;
    if is_captured_here && request.names_columns() {
        // Rules must meet the columns under their present names.
        U::feed(draft.feed).present(db, stop).or_else(|error| draft.tolerate(error))?;
    }
    let outline = draft.outline(db)?;
    let has_new_pattern = !draft.new_patterns.is_empty();
    if request.enable.is_some()
        && (has_new_pattern || outline.tables.iter().any(|table| table.needs_enabling))
    {
        let lacking = outline.tables.iter().filter(|table| table.needs_enabling).map(|table| &table.source);
        let mut texts: Vec<_> = draft.new_patterns.iter().map(|pattern| pattern.text.clone()).collect();
        texts.extend(lacking.map(|name| db.engine().table(name)));
        U::feed(draft.feed).enable(db, &texts, &request.exclude)?;
    }
    let sources = draft.sources(db)?;
    let db = db.home();
    registry::install(db)?;
    registry::store(db, &draft.name.clone(), |db, stored| {
        draft.stored = stored;
        draft.definition(db, &sources)
    })?;
    let mut job = Job::stored(db, &draft.name, Some(draft.address))?;
    (job.server, job.replaces_source) = (draft.server, request.replace_source);
    if let Some(state) = &request.state {
        job.state = state.parse()?;
    }
    Ok(job)
}

/// Checks the request against source and target, and changes neither.
pub fn preview(db: &mut Connection, request: &Request) -> Result<Outline> {
    let draft = Draft::new(db, request)?;
    with_upstream!(db, &draft.server.clone(), &draft.address, |db| try_out(db, draft))
}

fn try_out(db: &mut impl Upstream, mut draft: Draft) -> Result<Outline> {
    draft.resolve(db)?;
    let outline = draft.outline(db)?;
    let Some(mut target) = draft.address.existing_database()? else { return Ok(outline) };
    let sources = draft.sources(db)?;
    let definition = draft.definition(db.home(), &sources)?;
    for source in
        sources.into_iter().filter(|source| definition.tables.contains_key(&source.name.to_string()))
    {
        let shape: Arc<_> = Extraction::new(db, &definition, source, Nature::Tables)?.shape;
        // A stored sync alters its tables to suit.
        if draft.stored.is_none() {
            target.inspect(&shape)?;
        }
    }
    Ok(outline)
}

/// A request with its names resolved.
struct Draft<'a> {
    request: &'a Request,
    name: String,
    address: Address,
    server: Option<Url>,
    mode: Mode,
    feed: FeedKind,
    stored: Option<Definition>,
    /// The tables that the request is about, and whether it names each outright.
    tables: Vec<(TableName, bool)>,
    new_patterns: Vec<Selection>,
}

impl<'a> Draft<'a> {
    fn new(db: &mut Connection, request: &'a Request) -> Result<Draft<'a>> {
        let all = registry::all(db)?;
        if !rowtide_db::state::installed_parts(db)?.is_empty() {
            rowtide_db::state::require_administrator(db)?;
            binding::require_original(db)?;
        }
        let (name, address) = identify(request, &all)?;
        let stored = all.into_iter().find(|sync| sync.name == name).map(|sync| sync.definition);
        let mode = request.mode.or(stored.as_ref().map(|stored| stored.mode)).unwrap_or_default();
        let server = match (&stored, &request.from) {
            (Some(stored), Some(_)) if stored.from.is_none() => return Err(no_server(&name)),
            (Some(stored), None) => stored.server()?,
            (_, given) => given.clone(),
        };
        Ok(Draft {
            server,
            request,
            name,
            address,
            mode,
            feed: FeedKind::Cdc,
            stored,
            tables: Vec::new(),
            new_patterns: Vec::new(),
        })
    }

    /// Finds the tables and their feed.
    fn resolve(&mut self, db: &mut impl Upstream) -> Result<()> {
        self.resolve_tables(db)?;
        self.feed = self.choose_feed(db)?;
        if let Some(stored) =
            self.stored.as_ref().filter(|stored| (stored.mode, stored.feed) != (self.mode, self.feed))
        {
            let (name, mode, feed) = (&self.name, stored.mode.name(), stored.feed.name());
            return Err(Error::invalid(format!("the sync {name} has the mode {mode} and reads from {feed}"))
                .fix(format!("give another --name, or first run `rowtide sync remove {name}`")));
        }
        if (self.mode, self.feed) == (Mode::History, FeedKind::Tracking) {
            return Err(Error::invalid("a history needs CDC: Change Tracking keeps no past values")
                .fix("add --enable cdc"));
        }
        Ok(())
    }

    fn resolve_tables<U: Upstream>(&mut self, db: &mut U) -> Result<()> {
        let stored = self.stored.as_ref();
        if self.request.tables.is_empty() {
            let stored =
                stored.ok_or_else(|| Error::invalid("no table was given").fix("name the tables to sync"))?;
            self.tables = stored.tables.values().map(|table| (table.name.clone(), false)).collect();
        }
        for text in &self.request.tables {
            let selection = Naming::of::<U>().selection(db.home(), text, &self.request.exclude)?;
            if !selection.pattern.has_wildcards() {
                self.tables.push((db.find(text)?, true));
                continue;
            }
            let is_new = stored
                .is_none_or(|stored| stored.patterns.iter().all(|old| old.pattern != selection.pattern));
            let is_known =
                |name: &TableName| stored.is_some_and(|stored| stored.tables.contains_key(&name.to_string()));
            let matches = db.list()?.into_iter().filter(|(name, kind)| selection.takes(name, *kind));
            self.tables
                .extend(matches.filter(|(name, _)| is_new || is_known(name)).map(|(name, _)| (name, false)));
            self.new_patterns.extend(is_new.then_some(selection));
        }
        Ok(())
    }

    fn choose_feed(&self, db: &mut impl Upstream) -> Result<FeedKind> {
        if let Some(feed) = self.request.enable.or(self.stored.as_ref().map(|stored| stored.feed)) {
            return Ok(feed);
        }
        let mut count = |kind| Ok::<_, Error>(self.offered(db, kind)?.len());
        let prefers_tracking = count(FeedKind::Tracking)? > count(FeedKind::Cdc)?;
        Ok(if prefers_tracking { FeedKind::Tracking } else { FeedKind::Cdc })
    }

    fn offered<U: Upstream>(&self, db: &mut U, kind: FeedKind) -> Result<Vec<Source>> {
        let is_wanted = |name: &TableName| self.tables.iter().any(|(table, _)| table == name);
        U::feed(kind).sources(db, &is_wanted, &|_| None)
    }

    /// A table with no feed yet is described from the catalog.
    fn sources(&self, db: &mut impl Upstream) -> Result<Vec<Source>> {
        let mut sources = self.offered(db, self.feed)?;
        for (name, is_named) in &self.tables {
            let is_stored =
                self.stored.as_ref().is_some_and(|stored| stored.tables.contains_key(&name.to_string()));
            if sources.iter().any(|source| source.name == *name) || is_stored && self.request.enable.is_none()
            {
                continue;
            }
            let Some(source) = db.unfed(name, self.feed)? else { continue };
            if self.request.enable.is_none() && (*is_named || !source.key.is_empty()) {
                return Err(Error::invalid(format!("{name} is not {}", self.missing_feed())).fix(
                    "add --enable cdc or --enable tracking; or first run `rowtide enable` or `rowtide track`",
                ));
            }
            sources.push(source);
        }
        Ok(sources)
    }

    fn missing_feed(&self) -> &'static str {
        if self.feed == FeedKind::Cdc { "captured" } else { "tracked" }
    }

    /// Capture that has been turned off is no obstacle to a request that turns it on.
    fn tolerate<T: Default>(&self, error: Error) -> Result<T> {
        if error.kind() == rowtide_db::ErrorKind::Invalid { Ok(T::default()) } else { Err(error) }
    }

    fn definition(&self, db: &mut Connection, sources: &[Source]) -> Result<Definition> {
        let request = self.request;
        let mut definition = self.stored.clone().unwrap_or_else(|| Definition::new("", self.mode, self.feed));
        definition.url = self.address.url().into();
        definition.from = self.server.as_ref().map(|server| server.storable().into());
        definition.names = request.names.unwrap_or(definition.names);
        definition.times = request.times.unwrap_or(definition.times);
        let naming = definition.naming();
        definition.on_gap = request.on_gap.unwrap_or(definition.on_gap);
        definition.on_reject = request.on_reject.unwrap_or(definition.on_reject);
        definition.patterns.extend(self.new_patterns.iter().cloned());
        if let Some(state) = &request.state {
            definition.state_url = Some(state.parse::<Address>()?.url().into());
        }
        if let Some(schema) = &request.schema {
            definition.schema = Some(catalog::parse_identifier(naming.engine(db), schema)?);
        }
        for source in sources {
            let is_named = self.tables.iter().any(|(name, is_named)| *is_named && *name == source.name);
            if source.key.is_empty() && !is_named {
                continue;
            }
            let known =
                definition.tables.entry(source.name.to_string()).or_insert_with(|| KnownTable::new(source));
            known
                .follow(source, definition.is_restricted)
                .iter()
                .for_each(|notice| tracing::warn!("{notice}"));
            known.is_named |= is_named;
            if request.reload || request.replace_source {
                known.ask_for_reload();
            }
        }
        let is_in_scope = |known: &&mut KnownTable| self.tables.iter().any(|(name, _)| *name == known.name);
        Scope { db, naming, tables: definition.tables.values_mut().filter(is_in_scope).collect() }
            .apply(request)?;
        definition.is_restricted |= !request.columns.is_empty()
            || !request.exclude_columns.is_empty()
            || request.mask.values().any(|mask| *mask != Mask::None);
        Ok(definition)
    }

    fn outline(&self, db: &mut impl Upstream) -> Result<Outline> {
        let sources = self.sources(db)?;
        let definition = self.definition(db.home(), &sources)?;
        self.address.check(&definition)?;
        let mut tables: Vec<TableOutline> = Vec::new();
        for source in sources {
            let Some(known) = definition.tables.get(&source.name.to_string()) else { continue };
            let needs_enabling = source.id == 0;
            let extraction = Extraction::new(db, &definition, source, self.address.nature())?;
            db.check(&extraction)?;
            let included = known.columns.iter().filter(|column| column.is_included);
            let names = extraction.shape.data().map(|field| field.name.clone());
            let outline = TableOutline {
                source: known.name.clone(),
                target: extraction.shape.name.clone(),
                columns: names.zip(included.map(|column| column.mask)).collect(),
                filter: known.filter.clone(),
                needs_enabling,
            };
            if let Some(other) =
                tables.iter().find(|other| self.address.confuses(&other.target, &outline.target))
            {
                return Err(name_clash(&other.source, &outline.source));
            }
            tables.push(outline);
        }
        let (name, target) = (self.name.clone(), self.address.to_string());
        Ok(Outline { name, mode: self.mode, feed: self.feed, target, tables })
    }
}

/// The sync's name and its target.
fn identify(request: &Request, all: &[Stored]) -> Result<(String, Address)> {
    let no_target = || Error::invalid("no target was given").fix("add --to URL, FILE or -");
    if let Some(name) = &request.name {
        let is_fit = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if name.is_empty() || name.len() > 100 || !name.chars().all(is_fit) {
            return Err(Error::invalid(format!("'{name}' cannot name a sync"))
                .fix("use up to 100 ASCII letters, digits, dots, hyphens and underscores"));
        }
        let stored = all.iter().find(|sync| sync.name.eq_ignore_ascii_case(name));
        let url = request.to.as_ref().or(stored.map(|sync| &sync.definition.url)).ok_or_else(no_target)?;
        return Ok((stored.map_or(name, |sync| &sync.name).clone(), url.parse()?));
    }
    let address: Address = request.to.as_ref().ok_or_else(no_target)?.parse()?;
    let mode = request.mode.unwrap_or_default();
    let mut words = vec![address.label()];
    // Two commands that print different tables must not take each other's changes.
    if !address.is_database() {
        words.extend(request.tables.iter().map(|table| table.replace('*', "all")));
    }
    words.extend(request.schema.clone());
    words.extend((mode != Mode::Mirror).then(|| mode.name().to_owned()));
    let stem = words.join("-").to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    let stem = &stem[..stem.len().min(90)];
    let is_free_or_ours = |name: &String| {
        let sync = all.iter().find(|sync| sync.name.eq_ignore_ascii_case(name));
        sync.is_none_or(|sync| sync.goes_to(&address) && sync.reads(request.from.as_ref()))
    };
    let names = (1..).map(|number| if number == 1 { stem.to_owned() } else { format!("{stem}-{number}") });
    let names: Vec<_> = names.take(all.len() + 2).filter(is_free_or_ours).collect();
    let existing = names.iter().find(|name| all.iter().any(|sync| sync.name == **name));
    Ok((existing.unwrap_or(&names[0]).clone(), address))
}
