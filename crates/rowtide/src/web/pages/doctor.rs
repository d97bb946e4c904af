//! What `rowtide doctor` prints.

use maud::{Markup, html};

use super::{View, parts};
use crate::{Result, doctor};

pub(super) fn render(view: &View) -> Result<Markup> {
    let findings = doctor::examine(&view.database.location, doctor::LONG_TRANSACTION)?;
    Ok(html! { section { h2 { "Checks" } (parts::findings(&findings)) } })
}
