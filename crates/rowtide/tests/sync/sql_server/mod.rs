//! SQL Server as a source and a target.
//!
//! The server is our own endpoint, or the real one of `ROWTIDE_TEST_SQLSERVER`. The tests in `stern` always
//! use the endpoint, behind a relay that makes it behave as a real server does where ours is kinder.

mod commands;
mod cutover;
mod rig;
mod source;
mod stern;
mod target;
