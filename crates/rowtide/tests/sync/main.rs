//! `rowtide sync` and `rowtide verify`, between real databases.

mod drills;
mod rig;
mod targets;
