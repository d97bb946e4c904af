//! Who may do what on PostgreSQL.

use rowtide::queue::State;
use rowtide_testkit::Database;

use crate::support::*;

const ENQUEUE: &str = "SELECT rowtide.enqueue('Here', 'note', '[1]')";

/// The queue's owner, who is no superuser, and an application.
fn roles() -> (Database, Database) {
    let db = Database::postgres();
    db.sql("CREATE ROLE owner LOGIN; CREATE ROLE app LOGIN; ALTER DATABASE postgres OWNER TO owner");
    let owner = db.as_role("owner");
    owner.sql("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO app");
    owner.link().sql(EFFECTS);
    (owner, db.as_role("app"))
}

#[test]
fn enqueuing_takes_one_grant_and_commits_with_the_application() {
    let (owner, app) = roles();
    app.try_sql(ENQUEUE).fails_with(&["permission denied"]);
    let add = ["task", "add", "--server", "here", "--procedure", "note", "--args", "[2]"];
    app.rowtide(&add).fails_with(&["GRANT EXECUTE ON FUNCTION rowtide.enqueue"]);
    owner.sql("GRANT EXECUTE ON FUNCTION rowtide.enqueue TO app");
    app.sql(&format!("BEGIN; {ENQUEUE}; ROLLBACK; BEGIN ISOLATION LEVEL SERIALIZABLE; {ENQUEUE}; COMMIT"));
    app.rowtide(&add).ok();
    owner.drain(&[]);
    assert_eq!(owner.sql("SELECT n FROM effects ORDER BY n"), "1\n2");
}

#[test]
fn an_enqueuer_can_do_nothing_else() {
    let (owner, app) = roles();
    owner.sql("GRANT EXECUTE ON FUNCTION rowtide.enqueue TO app");
    let id = app.sql(ENQUEUE);
    owner.drain(&[]);
    for statement in [
        "SELECT * FROM rowtide.tasks",
        "DELETE FROM rowtide.live_tasks",
        "SELECT * FROM rowtide.finished_tasks",
        "SELECT * FROM rowtide.server_logins",
        "UPDATE rowtide.servers SET url = ''",
        "SELECT rowtide.look_for_tasks('here', 1, true, 1, true)",
        "DELETE FROM rowtide_worker.receipts",
    ] {
        app.try_sql(statement).fails_with(&["permission denied"]);
    }
    app.rowtide(&["task", "list"]).fails_with(&["GRANT SELECT ON rowtide.tasks"]);
    assert!(app.rowtide(&["status"]).ok().contains("pg_monitor"));
    owner.sql("GRANT SELECT ON rowtide.tasks TO app");
    assert!(app.rowtide(&["task", "show", &id]).ok().contains("succeeded"));
    for command in
        [&["task", "cancel", &id][..], &["worker", "--server", "here"], &["server", "add", "here", app.url()]]
    {
        app.rowtide(command).fails_with(&["belong to the role owner"]);
    }
}

#[test]
fn no_task_calls_the_systems_own_functions() {
    let db = Database::postgres();
    db.link();
    let ids = ["pg_reload_conf", "pg_catalog.pg_reload_conf", "rowtide.enqueue"]
        .map(|name| db.sql(&format!("SELECT rowtide.enqueue('here', '{name}')")).parse().unwrap());
    db.drain(&[]);
    for id in ids {
        assert_error(&db.await_state(id, State::Dead), &["no procedure"]);
    }
}
