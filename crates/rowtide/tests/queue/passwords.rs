//! Linked servers' passwords.

use rowtide::queue::State;
use rowtide_testkit::{Database, Outcome, on_both_engines, run, wait_until};

use crate::support::*;

on_both_engines!(passwords_work_and_show_nowhere);

const SECRET: &str = "s3cret-Tide";

fn passwords_work_and_show_nowhere(db: &Database) {
    let remote = Database::postgres();
    remote.sql(&format!("{EFFECTS}; CREATE ROLE tasks LOGIN SUPERUSER PASSWORD '{SECRET}'"));
    remote.server().write_file("pg_hba.conf", "host all tasks all scram-sha-256\nhost all all all trust\n");
    remote.sql("SELECT pg_reload_conf()");
    wait_until("it asks for a password", || remote.as_role("tasks:x").try_sql("SELECT").code != Some(0));
    std::fs::write(db.folder().join("password"), format!("\u{feff}{SECRET}\r\n")).unwrap();
    let rowtide = |arguments: &[&str]| -> Outcome {
        let outcome =
            run(db.command(arguments).env("XDG_CONFIG_HOME", db.folder()).env("REMOTE", SECRET), "");
        assert!(!format!("{}{}", outcome.stdout, outcome.stderr).contains(SECRET), "{outcome:?}");
        outcome
    };
    let [plain, right, wrong] = ["tasks".into(), format!("tasks:{SECRET}"), format!("tasks:{SECRET}x")]
        .map(|login| remote.as_role(&login).url().to_owned());
    for (options, state) in [
        (&[&*right][..], State::Succeeded),
        (&[&plain, "--password-env", "REMOTE"], State::Succeeded),
        (&[&plain, "--password-file", "password"], State::Succeeded),
        (&[&wrong], State::Dead),
    ] {
        rowtide(&[&["server", "add", "here"], options].concat()).ok();
        let id = db.add(&["--procedure", "note", "--args", "[1]", "--max-attempts", "1"]);
        rowtide(&["worker", "--server", "here", "--drain"]).ok();
        assert_eq!(db.task(id).state, state);
        for command in
            [&["server", "list", "--format", "json"][..], &["status"], &["task", "show", &id.to_string()]]
        {
            rowtide(command).ok();
        }
        let stored: String = db
            .connect()
            .query_one("SELECT url || password FROM rowtide.servers, rowtide.server_logins", &[])
            .unwrap();
        assert!(!stored.contains(SECRET));
    }
    assert_error(&db.task(4), &["linked server here", "password authentication failed"]);
}
