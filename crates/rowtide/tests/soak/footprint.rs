//! What a process holds of the machine.

use std::fmt;
use std::fs;

/// Caches and buffers have filled by then.
const WARM_UP_ROUNDS: usize = 2;

/// No run may pass these, however short.
const CEILING: Footprint = Footprint { kilobytes: 200 << 10, threads: 150, files: 400 };

#[derive(Clone, Copy)]
pub struct Footprint {
    /// Resident, and not backed by a file.
    kilobytes: usize,
    threads: usize,
    files: usize,
}

impl Footprint {
    pub fn of(process: u32) -> Footprint {
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            line.unwrap().trim().trim_end_matches(" kB").parse().unwrap()
        };
        let files = fs::read_dir(format!("/proc/{process}/fd")).unwrap().count();
        Footprint { kilobytes: field("RssAnon:"), threads: field("Threads:"), files }
    }

    fn measures(self) -> [usize; 3] {
        [self.kilobytes, self.threads, self.files]
    }

    fn is_within(self, limits: [usize; 3]) -> bool {
        self.measures().iter().zip(limits).all(|(measure, limit)| *measure <= limit)
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let megabytes = self.kilobytes as f64 / 1024.0;
        write!(f, "{megabytes:.1} MB, {} threads, {} open files", self.threads, self.files)
    }
}

/// Takes the footprint after each round.
pub fn assert_flat(rounds: &[Footprint]) {
    for footprint in rounds {
        assert!(footprint.is_within(CEILING.measures()), "the service has held {footprint}");
    }
    assert!(is_flat(rounds), "the service keeps growing");
}

/// What it holds depends on which leases it has. A leak raises even the least of that: so some round
/// of the last third must be within a tenth of the peak of the first third.
fn is_flat(rounds: &[Footprint]) -> bool {
    let warm = rounds.get(WARM_UP_ROUNDS..).unwrap_or_default();
    let (early, late) = (&warm[..warm.len() / 3], &warm[warm.len() - warm.len() / 3..]);
    let peak = |measure: usize| early.iter().map(|round| round.measures()[measure]).max().unwrap();
    early.len() < 3
        || late.iter().any(|round| round.is_within([0, 1, 2].map(|measure| peak(measure) * 11 / 10)))
}

#[test]
fn a_slow_leak_of_any_kind_is_not_flat() {
    let rounds = |[kilobytes, threads, files]: [usize; 3]| {
        let after = |round| Footprint {
            kilobytes: 50_000 + round % 3 * 1000 + round * kilobytes,
            threads: 60 + round * threads,
            files: 100 + round * files,
        };
        (0..40).map(after).collect::<Vec<_>>()
    };
    assert!(is_flat(&rounds([0, 0, 0])));
    for leak in [[1000, 0, 0], [0, 1, 0], [0, 0, 1]] {
        assert!(!is_flat(&rounds(leak)), "{leak:?}");
    }
}
