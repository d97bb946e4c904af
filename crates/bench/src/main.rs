//! Benchmarks. Each starts its own servers, checks its result, and times its peers in the same run.
//!
//! `scripts/bench` builds and runs this.

mod capture;
mod growth;
mod linked;
mod measure;
mod orders;
mod queue;
mod service;
mod subscription;
mod sync;
mod targets;
mod tds;
mod tracking;

use clap::Parser;

use crate::measure::Settings;

type Benchmark = (&'static str, fn(&Settings));

const BENCHMARKS: &[&[Benchmark]] = &[
    capture::BENCHMARKS,
    tracking::BENCHMARKS,
    sync::BENCHMARKS,
    growth::BENCHMARKS,
    targets::BENCHMARKS,
    service::BENCHMARKS,
    queue::BENCHMARKS,
    linked::BENCHMARKS,
    tds::BENCHMARKS,
];

#[derive(Parser)]
struct Arguments {
    /// Run the benchmarks whose names start with these [default: all]
    names: Vec<String>,
    #[command(flatten)]
    settings: Settings,
    /// Print the names
    #[arg(long)]
    list: bool,
}

fn main() {
    let Arguments { names, settings, list } = Arguments::parse();
    let is_chosen = |name: &str| names.is_empty() || names.iter().any(|start| name.starts_with(start));
    let chosen: Vec<_> = BENCHMARKS.concat().into_iter().filter(|(name, _)| is_chosen(name)).collect();
    assert!(!chosen.is_empty(), "no benchmark has such a name; see --list");
    for (name, benchmark) in chosen {
        println!("{name}");
        if !list {
            benchmark(&settings);
        }
    }
}
