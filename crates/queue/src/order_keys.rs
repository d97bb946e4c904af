//! For a producer that now and then needs one task to stand between those of many order keys.

use rowtide_db::state::servers;
use rowtide_db::{Connection, Result, params};

use crate::store;

/// Gives every unfinished task whose order key starts with `prefix` just that as its key. The server's
/// workers record nothing until the open transaction ends.
pub fn merge(db: &mut Connection, server: &str, prefix: &str) -> Result<()> {
    let server = servers::get(db, server)?.key;
    store::install(db)?;
    let merge = "UPDATE rowtide.live_tasks SET order_key = $2
                 WHERE server = $1 AND cron IS NULL AND order_key > $2 AND substr(order_key, 1, length($2)) = $2";
    store::locked(db, &server, |db, _| db.execute(merge, params![&server, prefix]).map(drop))
}

/// Whether an unfinished task has this order key.
pub fn is_in_use(db: &mut Connection, server: &str, order_key: &str) -> Result<bool> {
    let server = servers::get(db, server)?.key;
    let next =
        "SELECT order_key FROM rowtide.live_tasks WHERE server = $1 AND order_key >= $2 AND cron IS NULL
                ORDER BY order_key LIMIT 1";
    Ok(store::is_installed(db)?
        && db.query_opt::<String>(next, params![server, order_key])?.is_some_and(|next| next == order_key))
}
