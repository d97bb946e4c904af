//! The language, through a session on each engine.

mod corpus;
mod grouped_commits;
mod harness;
