//! The language, through a session on each engine.

mod application_locks;
mod capture_jobs;
mod corpus;
mod grouped_commits;
mod harness;
mod permissions;
