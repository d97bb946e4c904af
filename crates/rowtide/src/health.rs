//! What a database's status means for someone on call.

use serde::Serialize;

use crate::capture::CaptureState;
use crate::time::describe_span;
use crate::{Error, Status, sync};

/// A sync with less time than this before it loses history needs attention today.
const LITTLE_TIME_LEFT: i64 = 24 * 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Changes flow, but something should be done.
    Warning,
    /// Something does not work now.
    Problem,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub level: Level,
    /// The part that it is about, such as `capture` or `sync warehouse`.
    pub topic: String,
    pub text: String,
    pub fix: Option<String>,
}

impl Level {
    pub fn name(self) -> &'static str {
        ["ok", "warning", "problem"][self as usize]
    }
}

impl Finding {
    /// `text` may end in its fix, as a printed [`Error`] does.
    pub fn new(level: Level, topic: impl Into<String>, text: impl Into<String>) -> Finding {
        let text = text.into().replace("\nfix: ", "; fix: ");
        let (text, fix) = text.split_once("; fix: ").map_or((&*text, None), |(text, fix)| (text, Some(fix)));
        Finding { level, topic: topic.into(), text: text.into(), fix: fix.map(Into::into) }
    }

    pub fn of_error(topic: impl Into<String>, error: &Error) -> Finding {
        Finding::new(Level::Problem, topic, error.to_string())
    }

    pub fn fix(self, fix: impl Into<String>) -> Finding {
        Finding { fix: Some(fix.into()), ..self }
    }

    fn or_fix(mut self, fix: impl Into<String>) -> Finding {
        self.fix.get_or_insert_with(|| fix.into());
        self
    }
}

/// What needs attention, worst first.
pub fn findings(status: &Status) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(capture) = &status.capture {
        let level = if capture.state == CaptureState::Stalled { Level::Problem } else { Level::Warning };
        findings.extend(capture.problems.iter().map(|text| Finding::new(level, "capture", text)));
        for (job, effect) in
            [(&capture.capture_job, "the log grows"), (&capture.cleanup_job, "change tables grow")]
        {
            let (name, text) = (&job.job_type, format!("the job is stopped, so {effect}"));
            let stopped =
                Finding::new(Level::Warning, name, text).fix(format!("run `rowtide job start {name}`"));
            findings.extend((!job.is_started).then_some(stopped));
        }
    }
    if let Some(tracking) = &status.tracking {
        findings.extend(tracking.problems.iter().map(|text| Finding::new(Level::Problem, "tracking", text)));
    }
    findings.extend(status.syncs.iter().flat_map(of_sync));
    if let Some(queue) = &status.queue {
        findings.extend(queue.problems.iter().map(|text| Finding::new(Level::Warning, "queue", text)));
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    findings
}

fn of_sync(status: &sync::Status) -> Vec<Finding> {
    let (name, topic) = (&status.name, format!("sync {}", status.name));
    let resume = format!("run `rowtide sync resume {name}`");
    let is_stuck = matches!(status.state, sync::State::Failing | sync::State::Stalled);
    let problem = |text| match status.state {
        sync::State::Failing => Finding::new(Level::Problem, &topic, text)
            .or_fix(format!("mend the cause; unless it retries, {resume}")),
        _ => Finding::new(if is_stuck { Level::Problem } else { Level::Warning }, &topic, text),
    };
    let mut findings: Vec<_> = status.problems.iter().map(problem).collect();
    let lag = status.lag_seconds.unwrap_or(0.0);
    let behind = format!("its target is {} behind", describe_span(lag));
    findings.extend(match status.state {
        sync::State::Paused => Some(Finding::new(Level::Warning, &topic, "it is paused").fix(resume)),
        sync::State::Idle if lag > 0.0 => Some(
            Finding::new(Level::Warning, &topic, format!("no process runs it, and {behind}"))
                .fix(format!("run `rowtide sync --name {name}`, or `rowtide sync remove {name}`")),
        ),
        _ => None,
    });
    if let Some(left) =
        status.seconds_left.filter(|left| *left < LITTLE_TIME_LEFT && lag > *left as f64 / 10.0)
    {
        let text =
            format!("{behind}; in {} cleanup removes what it has yet to read", describe_span(left as f64));
        let longer = match status.feed {
            sync::FeedKind::Cdc if status.from.is_some() => {
                "rowtide --db sqlserver://… job set --retention 30d"
            }
            _ if status.from.is_some() => "rowtide --db sqlserver://… track --retention 30d",
            sync::FeedKind::Cdc => "rowtide job set cleanup --consumer-limit 30d",
            sync::FeedKind::Tracking => "rowtide track --consumer-limit 30d",
        };
        findings.push(
            Finding::new(Level::Problem, &topic, text).fix(format!("let it catch up, or run `{longer}`")),
        );
    }
    findings
}
