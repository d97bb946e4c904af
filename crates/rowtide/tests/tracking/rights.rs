//! Changes can be read by just those who can read the table's keys, as of the moment of reading.

use rowtide_testkit::Postgres;

use crate::*;

const READ: &str = "SELECT id FROM sys.changetable_public_t(0)";

/// A table that a plain role owns and tracks, on a server that cannot do logical decoding.
fn owned_by_a_plain_role() -> Database {
    let server = Database::on(Postgres::start(&["wal_level = replica"]));
    server.sql(
        "CREATE ROLE owner LOGIN; CREATE ROLE app LOGIN; GRANT CREATE ON DATABASE postgres TO owner;
         GRANT CREATE ON SCHEMA public TO owner, app",
    );
    let owner = server.as_role("owner");
    tracked_table(&owner, "");
    owner.sql("GRANT INSERT ON t TO app");
    owner.as_role("app").sql("INSERT INTO t VALUES (1, 'secret')");
    owner
}

#[test]
fn rights_are_the_tables_own() {
    let owner = &owned_by_a_plain_role();
    let app = &owner.as_role("app");
    let assert_denied = || {
        app.try_sql(READ).fails_with(&["permission denied for the changes of public.t"]);
        app.try_sql("SELECT * FROM sys.changetable_version_public_t(1)").fails_with(&["permission denied"]);
        let leaks = "SELECT (SELECT count(*) FROM rowtide.readable_tracking_log), (SELECT count(*) FROM sys.change_tracking_tables),
                            sys.change_tracking_min_valid_version('t')";
        assert_eq!(app.sql(leaks), "0|0|");
        app.try_sql("TABLE rowtide.tracking_log").fails_with(&["permission denied"]);
    };
    owner.sql("GRANT SELECT (v) ON t TO app");
    assert_denied();
    owner.sql("GRANT SELECT (id) ON t TO app");
    assert_eq!((app.sql(READ), changes(app, 0)), ("1".into(), "I|1".into()));
    assert_eq!(app.sql("SELECT sys_change_version FROM sys.changetable_version_public_t(1)"), "1");
    owner.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    assert_denied();
    assert_eq!(owner.sql(READ), "1");
    owner.sql("ALTER TABLE t DISABLE ROW LEVEL SECURITY; REVOKE ALL ON t FROM app");
    assert_denied();
    owner.as_role("postgres").sql("ALTER ROLE app BYPASSRLS");
    assert_denied();
}

#[test]
fn others_cannot_write_the_log_or_change_what_is_tracked() {
    let owner = &owned_by_a_plain_role();
    let app = &owner.as_role("app");
    app.rowtide(&["untrack", "t"]).fails_with(&["belong to the role owner"]);
    for statement in [
        "SELECT rowtide.tracking_break(1, 'x')",
        "SELECT rowtide.tracking_record(NULL)",
        "DELETE FROM rowtide.tracking_log",
    ] {
        app.try_sql(statement).fails_with(&["permission denied"]);
    }
    app.sql(
        "CREATE TABLE mine (id int PRIMARY KEY);
         CREATE TRIGGER borrowed AFTER INSERT ON mine FOR EACH ROW EXECUTE FUNCTION rowtide.track_1();
         INSERT INTO mine VALUES (7)",
    );
    owner.rowtide(&["track", "mine"]).fails_with(&["belongs to the role app"]);
    assert_eq!(changes(owner, 0), "I|1");
}

#[test]
fn the_trigger_uses_nothing_from_the_writers_search_path() {
    let owner = &owned_by_a_plain_role();
    owner.rowtide(&["track", "t", "--track-columns"]).ok();
    owner.sql("GRANT ALL ON t TO app");
    owner.as_role("app").sql(
        "CREATE FUNCTION public.fail(text, text) RETURNS boolean LANGUAGE sql AS 'SELECT 1 / 0 = 1';
         CREATE OPERATOR public.= (FUNCTION = public.fail, LEFTARG = text, RIGHTARG = text);
         CREATE FUNCTION public.concat(int) RETURNS text LANGUAGE sql AS 'SELECT (1 / 0)::text';
         SET search_path = public, pg_catalog;
         INSERT INTO t VALUES (2), (3); UPDATE t SET v = 'b' WHERE id < 2; DELETE FROM t WHERE id > 2",
    );
    assert_eq!(changes(owner, 1), "U|1 I|2 D|3");
}
