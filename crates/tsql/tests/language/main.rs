//! The language, through a session on each engine.

mod application_locks;
mod bad_input;
mod capture_jobs;
mod corpus;
mod existing_tables;
mod generated;
mod global_tables;
mod grouped_commits;
mod harness;
mod indexes;
mod permissions;
mod sessions;
