//! DDL history, and the gaps in captured history.

use std::collections::HashMap;

use maud::{Markup, html};

use super::View;
use super::parts::{badge, shorten, table};
use crate::capture::{self, DdlEvent, Gap};
use crate::time::local_time;
use crate::{Lsn, Result};

const MOST_ROWS: usize = 200;

pub(super) fn render(view: &View) -> Result<Markup> {
    let db = &mut view.connect()?;
    let (instances, events, mut gaps) = match capture::is_installed(db)? {
        true => (capture::instances(db)?, capture::ddl_history(db, Lsn::ZERO, Lsn::MAX)?, capture::gaps(db)?),
        false => Default::default(),
    };
    gaps.sort_by_key(|gap| gap.found_at);
    let tables: HashMap<_, _> =
        instances.iter().map(|instance| (instance.id, instance.source.to_string())).collect();
    let name = |id| tables.get(&id).map_or("", String::as_str);
    let event = |event: &DdlEvent| {
        html! {
            td { (local_time(event.time)) }
            td { (name(event.instance_id)) }
            td.wrap { code { (shorten(event.command.clone())) } }
            td { @if event.changes_values { (badge("warning", "copies need a refill")) } }
        }
    };
    let gap = |gap: &Gap| {
        html! {
            td { (local_time(gap.found_at)) }
            td { (name(gap.instance_id)) }
            td.wrap { (gap.cause) }
            td { @if gap.until_lsn.is_some() { (badge("plain", "captured again")) } @else { (badge("problem", "open")) } }
        }
    };
    let (events, gaps) =
        (events.iter().rev().take(MOST_ROWS).map(event), gaps.iter().rev().take(MOST_ROWS).map(gap));
    Ok(html! {
        (table("DDL history", &["Time", "Table", "Statement", ""], events, "No captured table has been altered."))
        (table("Gaps", &["Found", "Table", "Cause", ""], gaps, "None: no change has been missed."))
    })
}
