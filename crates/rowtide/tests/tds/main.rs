//! The doors to T-SQL: `rowtide serve` with real SQL Server clients, and `rowtide sql`.

mod drivers;
mod serve;
mod sql_command;
mod tiberius;
