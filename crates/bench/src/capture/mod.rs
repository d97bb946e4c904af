//! Change Data Capture.

mod backlog;
mod live;
mod reading;
mod sqlite;

use crate::Benchmark;

pub const BENCHMARKS: &[Benchmark] = &[
    ("capture-backlog-bulk", backlog::bulk),
    ("capture-backlog-small", backlog::small),
    ("capture-backlog-wide", backlog::wide),
    ("capture-many-tables", backlog::many_tables),
    ("capture-memory", backlog::memory),
    ("capture-latency", live::latency),
    ("capture-overhead", live::overhead),
    ("capture-sqlite", sqlite::backlog),
    ("capture-reading", reading::reading),
];
