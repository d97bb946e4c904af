//! PostgreSQL's own logical replication, as a peer.

use std::time::{Duration, Instant};

use rowtide_testkit::Database;

use crate::orders::Backlog;

/// A subscription with default settings, from one database to another of the same server.
pub struct Subscription {
    source: Database,
    target: Database,
}

impl Subscription {
    /// Holds the source's log from now on. Its table `orders` must exist.
    pub fn prepare(source: &Database, backlog: &Backlog) -> Subscription {
        let (target, end) = (source.sibling("subscriber"), "CREATE TABLE backlog_end (id int)");
        backlog.create_table(&target, "orders");
        target.sql(end);
        source.sql(&format!(
            "{end}; CREATE PUBLICATION peers FOR TABLE orders, backlog_end;
             SELECT pg_create_logical_replication_slot('subscriber', 'pgoutput')"
        ));
        Subscription { source: source.clone(), target }
    }

    /// Call it after the backlog's last write.
    pub fn mark_end(&self) {
        self.source.sql("INSERT INTO backlog_end VALUES (1)");
    }

    /// The seconds from its slot's turning active until the last change is visible.
    pub fn drain(&self) -> f64 {
        let mut db = self.target.connect();
        let mut await_true = |query: &'static str| {
            while !db.query_one::<bool>(query, &[]).unwrap() {
                std::thread::sleep(Duration::from_millis(5));
            }
            Instant::now()
        };
        self.target.sql(&format!(
            "CREATE SUBSCRIPTION peer CONNECTION '{}' PUBLICATION peers WITH (create_slot = false, slot_name = subscriber, copy_data = false)",
            self.source.url()
        ));
        let start = await_true("SELECT active FROM pg_replication_slots WHERE slot_name = 'subscriber'");
        let end = await_true("SELECT EXISTS (SELECT FROM public.backlog_end)");
        self.target.sql("DROP SUBSCRIPTION peer");
        let summary = "SELECT count(*), sum(id), count(*) FILTER (WHERE status = 'paid') FROM orders";
        assert_eq!(self.target.sql(summary), self.source.sql(summary));
        (end - start).as_secs_f64()
    }
}
