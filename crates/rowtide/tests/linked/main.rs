//! Linked servers, tables as queues, and Service Broker, through `rowtide serve`.

mod activation;
mod administration;
mod claims;
mod dialogs;
mod failures;
mod queries;
mod support;
mod waiting;
mod writes;
