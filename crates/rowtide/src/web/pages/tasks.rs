//! The queue's tasks, with retry and cancel.

use maud::{Markup, html};

use super::View;
use super::parts::{badge, shorten, table, whole};
use crate::queue::{self, Filter, ServerStatus, State, Task};
use crate::time::local_time;
use crate::{Error, Result};

const PAGE_TASKS: u32 = 50;

pub(super) fn render(view: &View) -> Result<Markup> {
    let request = &view.request;
    let before = request
        .before
        .as_deref()
        .map(str::parse)
        .transpose()
        .map_err(|_| Error::invalid("the link is damaged"))?;
    let filter =
        Filter { server: None, state: request.state.as_deref().map(str::parse).transpose()?, before };
    let tasks = queue::list(&mut view.connect()?, &filter, PAGE_TASKS)?;
    let link = |state: Option<State>, before: Option<i64>| {
        view.link("tasks", |to| {
            (to.state, to.before) = (state.map(|state| state.name().into()), before.map(|id| id.to_string()))
        })
    };
    let headings = [" Id", "State", "Server", "Work", " Attempts", "Due or finished", "Outcome", ""];
    let rows = tasks.iter().map(|task| row(view, task));
    Ok(html! {
        @if let Some(queue) = &view.database.status()?.queue { (servers(view, queue)) }
        nav.choices aria-label="States" {
            @for state in [None].into_iter().chain(State::all().map(Some)) {
                a href=(link(state, None)) aria-current=[(state == filter.state).then_some("true")] {
                    (state.map_or("all", State::name))
                }
            }
        }
        (table("Tasks", &headings, rows, "None. Add one with `rowtide task add`."))
        @if let Some(last) = tasks.get(PAGE_TASKS as usize - 1) { a.more href=(link(filter.state, Some(last.id))) { "Older tasks" } }
    })
}

pub(super) fn servers(view: &View, queue: &queue::Status) -> Markup {
    const SHOWN: [State; 5] = [State::Scheduled, State::Ready, State::Running, State::Succeeded, State::Dead];
    let row = |server: &ServerStatus| {
        html! {
            td { b { (server.name) } }
            td.number { (server.workers.len()) }
            @for state in SHOWN {
                td.number {
                    @match server.tasks.get(&state) {
                        Some(count) => a href=(view.link("tasks", |to| to.state = Some(state.name().into()))) { (whole(*count)) },
                        None => span.muted { "0" },
                    }
                }
            }
        }
    };
    let headings = ["Server", " Workers", " Scheduled", " Ready", " Running", " Succeeded", " Dead"];
    table(
        "Queue",
        &headings,
        queue.servers.iter().map(row),
        "No linked server. Add one with `rowtide server add`.",
    )
}

fn row(view: &View, task: &Task) -> Markup {
    let tone = match task.state {
        State::Succeeded | State::Running => "ok",
        State::Dead => "problem",
        _ if task.error.is_some() && !task.state.is_finished() => "warning",
        _ => "plain",
    };
    let can_retry =
        matches!(task.state, State::Dead | State::Cancelled | State::Scheduled) && task.cron.is_none();
    let outcome = task.result.as_ref().map(|result| result.text()).or(task.error.as_deref());
    let button = |action, label| view.button(action, label, |request| request.task = Some(task.id));
    html! {
        td.number { (task.id) }
        td { (badge(tone, task.state.name())) }
        td { (task.server) }
        td.wrap {
            b { (task.procedure.as_ref().or(task.program.as_ref()).map_or("", String::as_str)) } " "
            code { (shorten(task.args.text().into())) }
        }
        td.number { (task.attempts) " of " (task.max_attempts) }
        td { (local_time(task.finished_at.unwrap_or(task.run_at))) }
        td.wrap { (shorten(outcome.unwrap_or_default().into())) }
        td.number {
            @if can_retry { (button("retry", "Retry")) }
            @if !task.state.is_finished() { (button("cancel", "Cancel")) }
        }
    }
}
