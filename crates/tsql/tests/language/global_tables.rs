//! `##tables`.

use rowtide_testkit::{Database, on_both_engines};

use crate::harness::{Client, server, with_stack};

on_both_engines!(one_lasts_for_its_session_and_others_are_told);

fn one_lasts_for_its_session_and_others_are_told(database: &Database) {
    let server = server(database);
    with_stack(|| {
        let (mut owner, mut other) = (Client::new(&server, None), Client::new(&server, None));
        owner.sql("EXEC ('CREATE TABLE ##kept (n int) INSERT ##kept VALUES (7)')");
        assert_eq!(owner.sql("SELECT n FROM ##KEPT"), "7");
        assert_eq!(owner.run("EXEC ('CREATE TABLE ##kept (n int)')").errors[0].number, 2714);
        assert!(other.run("SELECT n FROM ##kept").errors[0].message.contains("of another session"));
        assert_eq!(other.run("CREATE TABLE ##kept (n int)").errors[0].number, 2714);
        drop(owner);
        assert_eq!(other.sql("CREATE TABLE ##kept (n int) SELECT COUNT(*) FROM ##kept"), "0");
    });
}
