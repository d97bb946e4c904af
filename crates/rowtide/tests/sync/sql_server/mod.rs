//! SQL Server as a source and a target.
//!
//! The server is our own endpoint, or the real one of `ROWTIDE_TEST_SQLSERVER`. The tests with a `relayed` rig
//! always use the endpoint, behind a relay that makes it behave as a real server does where ours is kinder.

mod clocks;
mod commands;
mod cutover;
mod history;
mod keys;
mod rig;
mod source;
mod stern;
mod target;
mod times;
