//! PgBouncer in transaction mode, in front of a test's server.

use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::{Background, Database, free_port, wait_until};

/// It wipes each session after each transaction, so whatever relies on one fails.
pub fn pgbouncer(db: &Database) -> (Background, Database) {
    let port = free_port();
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1
listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\nserver_reset_query_always = 1",
        db.server().port()
    );
    let path = db.folder().join("pgbouncer.ini");
    std::fs::write(&path, settings).unwrap();
    let mut command = Command::new("/usr/sbin/pgbouncer");
    let is_root = path.metadata().unwrap().uid() == 0;
    let pooler = Background::start(command.args(is_root.then_some("--user=nobody")).arg(path));
    wait_until("PgBouncer listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    (pooler, db.at(format!("postgres://postgres@127.0.0.1:{port}/postgres")))
}
