//! `/metrics`. It has names of databases, syncs and servers, and no row data.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::capture::{self, CaptureState};
use crate::service::monitor::Monitor;
use crate::{queue, sync};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

/// Each metric's samples, by its name and help. A name that ends in `_total` is a counter's.
#[derive(Debug, Default)]
struct Scrape(BTreeMap<(&'static str, &'static str), Vec<(Labels, f64)>>);

pub(super) fn render(monitor: &Monitor) -> String {
    let mut scrape = Scrape::default();
    for database in monitor.databases() {
        let (labels, status) = (vec![("database", database.name.clone())], database.status());
        scrape.add(&labels, [("up", "Whether the database can be read", flag(status.is_ok()))]);
        let Ok(status) = status else { continue };
        status.capture.iter().for_each(|capture| scrape.add_capture(&labels, capture));
        if let Some(tracking) = &status.tracking {
            let broken = tracking.problems.len() as f64;
            scrape.add(
                &labels,
                [("tracking_broken_tables", "Tracked tables that cannot be read", Some(broken))],
            );
        }
        status.syncs.iter().for_each(|sync| scrape.add_sync(&labels, sync));
        status
            .queue
            .iter()
            .flat_map(|queue| &queue.servers)
            .for_each(|server| scrape.add_server(&labels, server));
    }
    for failure in monitor.failures() {
        let restarts =
            ("part_restarts_total", "Restarts of a part after a failure", Some(failure.restarts as f64));
        scrape.add(&vec![("database", failure.database), ("part", failure.part)], [restarts]);
    }
    let (mut registry, mut text) = (Registry::with_prefix("rowtide"), String::new());
    registry.register_collector(Box::new(scrape));
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("memory takes any write");
    text
}

fn flag(is_set: bool) -> Option<f64> {
    Some(f64::from(is_set))
}

fn number(value: impl Into<Option<i64>>) -> Option<f64> {
    value.into().map(|value| value as f64)
}

fn with(labels: &Labels, name: &'static str, value: &str) -> Labels {
    [&labels[..], &[(name, value.into())]].concat()
}

impl Scrape {
    fn add<const N: usize>(
        &mut self,
        labels: &Labels,
        samples: [(&'static str, &'static str, Option<f64>); N],
    ) {
        for (name, help, value) in samples {
            if let Some(value) = value {
                self.0.entry((name, help)).or_default().push((labels.clone(), value));
            }
        }
    }

    fn add_capture(&mut self, labels: &Labels, capture: &capture::Status) {
        let is_stalled = matches!(capture.state, CaptureState::Stalled | CaptureState::Passive);
        let gaps = || capture.instances.iter().flat_map(|instance| &instance.gaps);
        let last_gap = gaps().map(|gap| gap.found_at.as_second()).max();
        let open_gaps = gaps().filter(|gap| gap.until_lsn.is_none()).count() as i64;
        let latency = number(capture.latency_ms).map(|milliseconds| milliseconds / 1000.0);
        self.add(
            labels,
            [
                ("capture_stalled", "Whether capture should run and does not", flag(is_stalled)),
                (
                    "capture_stopped",
                    "Whether someone has stopped the job",
                    flag(!capture.capture_job.is_started),
                ),
                ("capture_changes_total", "Changes captured", number(capture.changes)),
                ("capture_transactions_total", "Transactions captured", number(capture.transactions)),
                ("capture_latency_seconds", "From the last captured commit until it was readable", latency),
                (
                    "capture_unread_wal_bytes",
                    "WAL that capture has not read",
                    number(capture.unread_wal_bytes),
                ),
                ("capture_retained_wal_bytes", "WAL that the slot keeps", number(capture.retained_wal_bytes)),
                (
                    "capture_unread_log_entries",
                    "Unread entries of the SQLite log",
                    number(capture.unread_log_entries),
                ),
                ("capture_open_gaps", "Instances that are not captured at present", number(open_gaps)),
                ("capture_last_gap_timestamp_seconds", "When the newest gap was found", number(last_gap)),
            ],
        );
    }

    fn add_sync(&mut self, labels: &Labels, sync: &sync::Status) {
        self.add(
            &with(labels, "sync", &sync.name),
            [
                (
                    "sync_running",
                    "Whether a process runs it and its feed moves",
                    flag(sync.state == sync::State::Running),
                ),
                ("sync_paused", "Whether someone has paused it", flag(sync.state == sync::State::Paused)),
                ("sync_dead_letters", "Rows that its target refused", number(sync.dead_letters)),
                (
                    "sync_lag_seconds",
                    "The age of the oldest change that it has yet to take",
                    sync.lag_seconds,
                ),
                (
                    "sync_history_left_seconds",
                    "Until cleanup may remove a change that it needs",
                    number(sync.seconds_left),
                ),
            ],
        );
    }

    fn add_server(&mut self, labels: &Labels, server: &queue::ServerStatus) {
        let labels = with(labels, "server", &server.name);
        let wait =
            server.waiting_since.map_or(0, |since| Timestamp::now().duration_since(since).as_secs().max(0));
        self.add(
            &labels,
            [
                ("queue_workers", "Live workers", number(server.workers.len() as i64)),
                ("queue_wait_seconds", "How long the oldest due task has waited", number(wait)),
            ],
        );
        for state in queue::State::all() {
            let count = server.tasks.get(&state).copied().unwrap_or(0);
            self.add(
                &with(&labels, "state", state.name()),
                [("queue_tasks", "Tasks that are kept", number(count))],
            );
        }
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for ((name, help), samples) in &self.0 {
            let counter = name.strip_suffix("_total");
            let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut metric = encoder.encode_descriptor(counter.unwrap_or(name), help, None, kind)?;
            for (labels, value) in samples {
                let mut sample = metric.encode_family(labels)?;
                match counter {
                    Some(_) => sample.encode_counter::<Labels, _, f64>(value, None)?,
                    None => sample.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}
