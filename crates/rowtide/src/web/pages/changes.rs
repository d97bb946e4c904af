//! The change browser: one table's changes, newest first, each with its row before and after.

use jiff::tz::TimeZone;
use maud::{Markup, html};

use super::parts::{self, badge};
use super::{Request, View};
use crate::capture::read::{self, Bookmark, Edge, Window};
use crate::capture::{self, CapturedColumn, Instance};
use crate::health::{Finding, Level};
use crate::time::{local_time, parse_moment};
use crate::{Change, Connection, Error, Lsn, Operation, Result, Value};

const PAGE_ROWS: usize = 50;

/// An insert, an update or a delete.
struct Step {
    before: Option<Change>,
    after: Option<Change>,
}

pub(super) fn render(view: &View) -> Result<Markup> {
    let db = &mut view.connect()?;
    let instances = if capture::is_installed(db)? { capture::instances(db)? } else { Vec::new() };
    let is_chosen =
        |instance: &&Instance| view.request.table.as_ref().is_none_or(|name| *name == instance.name);
    let Some(instance) = instances.iter().find(is_chosen) else {
        return Err(Error::invalid("no such table is captured").fix("run `rowtide enable TABLE`"));
    };
    let list = list(db, view, instance)
        .unwrap_or_else(|error| parts::findings(&[Finding::of_error("changes", &error)]));
    Ok(html! { (filters(view, &instances, instance)) (list) })
}

fn filters(view: &View, instances: &[Instance], chosen: &Instance) -> Markup {
    let Request { since, until, key, .. } = &view.request;
    let key_names: Vec<_> = chosen.key().iter().map(|column| column.name.as_str()).collect();
    let has_sibling = |instance: &Instance| instance.name != chosen.name && instance.source == chosen.source;
    html! {
        form.filters data-page="changes" {
            input type="hidden" name="db" value=(view.database.name);
            label {
                "Table"
                select name="table" {
                    @for instance in instances {
                        option value=(instance.name) selected[instance.id == chosen.id] {
                            (instance.source) @if has_sibling(instance) { " (" (instance.name) ")" }
                        }
                    }
                }
            }
            label { "Since" input name="since" value=[since] placeholder="15m, or 2026-03-31 14:30"; }
            label { "Until" input name="until" value=[until] placeholder="now"; }
            label { "Key" input name="key" value=[key] placeholder=(key_names.join(", ")) disabled[key_names.is_empty()]; }
            button.primary { "Show" }
        }
    }
}

fn list(db: &mut Connection, view: &View, instance: &Instance) -> Result<Markup> {
    let window = window(db, &view.request, instance)?;
    let (selected, before) = (
        read::select_instance(db, instance.id, &window)?,
        view.request.before.as_deref().map(bookmark).transpose()?,
    );
    let (mut steps, mut next, mut instance) = (Vec::<Step>::new(), None, instance);
    for selection in &selected.selections {
        instance = &selection.instance;
        next = read::newest_first(db, selection, before, PAGE_ROWS, |mut change| {
            change.values.iter_mut().for_each(shorten);
            match (change.operation, steps.last_mut()) {
                (Operation::BeforeUpdate, Some(update)) => update.before = Some(change),
                (Operation::Delete, _) => steps.push(Step { before: Some(change), after: None }),
                _ => steps.push(Step { before: None, after: Some(change) }),
            }
        })?;
    }
    let notices = selected.notices.iter().map(|notice| Finding::new(Level::Warning, "history", notice));
    let rows = steps.iter().map(|step| step.render(db, view, instance)).collect::<Result<Vec<_>>>()?;
    let go_on = |(lsn, seqval): Bookmark| {
        view.link("changes", |request| {
            *request = Request { before: Some(format!("{lsn}-{seqval}")), ..view.request.clone() }
        })
    };
    Ok(html! {
        (parts::findings(&notices.collect::<Vec<_>>()))
        section.changes {
            @for row in rows { (row) }
            @if steps.is_empty() {
                p.empty { @if next.is_some() { "None among the changes searched so far." } @else { "No changes." } }
            }
        }
        @if let Some(next) = next { a.more href=(go_on(next)) { "Older changes" } }
    })
}

fn window(db: &mut Connection, request: &Request, instance: &Instance) -> Result<Window> {
    let now = db.now()?.to_zoned_datetime(TimeZone::system());
    let edge = |text: &Option<String>| {
        text.as_ref().map(|text| parse_moment(text, &now).map(Edge::Time)).transpose()
    };
    let key = request.key.as_ref().map(|text| match instance.key().len() {
        0 | 1 => vec![text.clone()],
        columns => text.splitn(columns, ',').map(|value| value.trim().to_owned()).collect(),
    });
    Ok(Window { tables: Vec::new(), start: edge(&request.since)?, end: edge(&request.until)?, key })
}

fn bookmark(text: &str) -> Result<Bookmark> {
    let parsed =
        text.split_once('-').and_then(|(lsn, seqval)| lsn.parse::<Lsn>().ok().zip(seqval.parse().ok()));
    parsed.ok_or_else(|| Error::invalid("the link is damaged"))
}

fn shorten(value: &mut Value) {
    if matches!(value, Value::Text(_) | Value::Bytes(_)) {
        *value = Value::Text(parts::shorten(value.to_string()));
    }
}

impl Step {
    fn render(&self, db: &mut Connection, view: &View, instance: &Instance) -> Result<Markup> {
        let row = self.after.as_ref().or(self.before.as_ref()).expect("a step has a row");
        let (tone, verb) = match row.operation {
            Operation::Insert => ("ok", "insert"),
            Operation::Delete => ("problem", "delete"),
            _ => ("plain", "update"),
        };
        let is_update = self.before.is_some() && self.after.is_some();
        let has_changed = |column: &CapturedColumn| {
            is_update && row.mask.as_ref().is_some_and(|mask| mask.is_set(column.ordinal as usize))
        };
        let is_summed_up =
            |column: &&CapturedColumn| has_changed(column) || !is_update && column.key_ordinal.is_none();
        let key =
            instance.key().iter().map(|column| cell(row, column).to_string()).collect::<Vec<_>>().join(", ");
        let history = view.link("changes", |request| {
            (request.table, request.key) = (Some(instance.name.clone()), Some(key.clone()));
        });
        Ok(html! {
            details {
                summary {
                    time { (read::map_lsn_to_time(db, row.lsn)?.map_or(String::new(), local_time)) }
                    (badge(tone, verb))
                    b.key { (key) }
                    span.gist {
                        @for column in instance.columns.iter().filter(is_summed_up).take(8) {
                            span.muted { (column.name) " " }
                            @if is_update { del { (value(&self.before, column)) } " → " }
                            span { (show(cell(row, column))) }
                        }
                    }
                }
                table.row {
                    thead { tr { th { "Column" } th { "Before" } th { "After" } } }
                    @for column in &instance.columns {
                        tr.changed[has_changed(column)] {
                            th { (column.name) }
                            td.before { (value(&self.before, column)) }
                            td.after { (value(&self.after, column)) }
                        }
                    }
                }
                p.muted { "LSN " code { (row.lsn) } @if !instance.key().is_empty() { " · " a href=(history) { "This row's history" } } }
            }
        })
    }
}

fn cell<'a>(row: &'a Change, column: &CapturedColumn) -> &'a Value {
    &row.values[column.ordinal as usize - 1]
}

fn value(row: &Option<Change>, column: &CapturedColumn) -> Markup {
    html! { @if let Some(row) = row { (show(cell(row, column))) } }
}

fn show(value: &Value) -> Markup {
    html! {
        @match value {
            Value::Null => i.muted { "NULL" },
            Value::Text(text) if text.is_empty() => i.muted { "empty" },
            value => bdi { (value) },
        }
    }
}
