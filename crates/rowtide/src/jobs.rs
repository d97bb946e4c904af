//! All of one database's background jobs: capture, and the cleanup of captured and tracked changes.

use crate::{Location, Result, Stop, capture, tracking};

/// Runs the jobs until `stop`. It returns an error only where a person must act.
pub fn run(location: &Location, stop: &Stop) -> Result<()> {
    let _tracking = start_tracking(location.clone());
    capture::jobs::run(location, stop)
}

/// The jobs on threads of their own, as far as the role and the database allow them. They stop when
/// this is dropped.
pub struct Background {
    _threads: [capture::jobs::Background; 2],
}

impl Background {
    pub fn start(location: Location) -> Background {
        Background {
            _threads: [start_tracking(location.clone()), capture::jobs::Background::start(location)],
        }
    }
}

fn start_tracking(location: Location) -> capture::jobs::Background {
    capture::jobs::Background::spawn(move |stop| tracking::job::run(&location, stop))
}
