//! The dashboard's pages, and the frame around them.

mod changes;
mod doctor;
mod overview;
mod parts;
mod scans;
mod schema;
mod tasks;

use jiff::tz::TimeZone;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use crate::health::Finding;
use crate::service::monitor::{Monitor, Watched};
use crate::{Connection, Error, Result, queue, sync};

struct Page {
    name: &'static str,
    title: &'static str,
    /// Whether it refreshes by itself.
    is_live: bool,
    render: fn(&View) -> Result<Markup>,
}

const PAGES: [Page; 6] = [
    Page { name: "overview", title: "Overview", is_live: true, render: overview::render },
    Page { name: "changes", title: "Changes", is_live: false, render: changes::render },
    Page { name: "scans", title: "Scans", is_live: true, render: scans::render },
    Page { name: "schema", title: "Schema", is_live: true, render: schema::render },
    Page { name: "tasks", title: "Tasks", is_live: true, render: tasks::render },
    Page { name: "doctor", title: "Doctor", is_live: false, render: doctor::render },
];

/// The query of any page or action. What is empty is not given.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Request {
    db: Option<String>,
    table: Option<String>,
    since: Option<String>,
    until: Option<String>,
    key: Option<String>,
    state: Option<String>,
    /// Where the last page ended.
    before: Option<String>,
    task: Option<i64>,
    sync: Option<String>,
}

/// What a page is about.
struct View<'a> {
    monitor: &'a Monitor,
    database: Watched,
    request: Request,
}

pub(super) fn render(monitor: &Monitor, name: &str, request: Request) -> Result<Markup> {
    let page =
        PAGES.iter().find(|page| page.name == name).ok_or_else(|| Error::invalid("there is no such page"))?;
    let (view, databases) = (View::new(monitor, request)?, monitor.databases());
    let body =
        (page.render)(&view).unwrap_or_else(|error| parts::findings(&[Finding::of_error(name, &error)]));
    Ok(html! {
        header data-title={ (page.title) " · " (view.database.name) } {
            a.brand href=(view.link("overview", |_| {})) { img src="icon.svg" alt=""; "rowtide" }
            nav aria-label="Pages" {
                @for other in &PAGES {
                    a href=(view.link(other.name, |_| {})) aria-current=[(other.name == name).then_some("page")] {
                        (other.title)
                    }
                }
            }
            nav.databases aria-label="Databases" {
                @for database in &databases {
                    a href=(view.link(name, |to| to.db = Some(database.name.clone())))
                        aria-current=[(database.name == view.database.name).then_some("true")] {
                        (parts::dot(monitor.level(database))) (database.name)
                    }
                }
            }
        }
        main data-live[page.is_live] { (body) }
        footer { (view.database.location) " · times are " (TimeZone::system().iana_name().unwrap_or("the server's")) }
    })
}

pub(super) fn act(monitor: &Monitor, action: &str, request: &Request) -> Result<()> {
    let db = &mut View::new(monitor, request.clone())?.connect()?;
    match (action, request.task, &request.sync) {
        ("retry", Some(task), _) => queue::retry(db, task),
        ("cancel", Some(task), _) => queue::cancel(db, task).map(drop),
        ("pause", _, Some(name)) => sync::pause(db, name),
        ("resume", _, Some(name)) => sync::resume(db, name),
        _ => Err(Error::invalid("there is no such action")),
    }
}

impl View<'_> {
    /// With no database named, the one that most needs attention.
    fn new(monitor: &Monitor, request: Request) -> Result<View<'_>> {
        let is_meant = |database: &Watched| request.db.as_ref().is_none_or(|name| *name == database.name);
        let candidates = monitor.databases().into_iter().filter(is_meant).rev();
        let database = candidates.max_by_key(|database| monitor.level(database));
        Ok(View {
            monitor,
            database: database.ok_or_else(|| Error::invalid("there is no such database"))?,
            request,
        })
    }

    /// A connection that gives up rather than wait behind a lock.
    fn connect(&self) -> Result<Connection> {
        let mut db = self.database.location.connect()?;
        db.batch(db.engine().pick("SET statement_timeout = '20s'", ""))?;
        Ok(db)
    }

    /// A link to a page of this database.
    fn link(&self, page: &str, fill: impl FnOnce(&mut Request)) -> String {
        format!("#{}", self.target(page, fill))
    }

    fn button(&self, action: &str, label: &str, fill: impl FnOnce(&mut Request)) -> Markup {
        html! { button data-action=(self.target(action, fill)) { (label) } }
    }

    fn target(&self, name: &str, fill: impl FnOnce(&mut Request)) -> String {
        let mut request = Request { db: Some(self.database.name.clone()), ..Request::default() };
        fill(&mut request);
        format!("{name}?{}", serde_urlencoded::to_string(request).expect("a request is flat"))
    }
}
