//! What is wrong with a task is said at once where it can be known, and else fails that task alone.

use rowtide::queue::{self, State};
use rowtide_testkit::{Database, on_both_engines};

use crate::support::*;

on_both_engines!(malformed_tasks_and_commands_are_refused);

fn malformed_tasks_and_commands_are_refused(db: &Database) {
    db.rowtide(&["task", "add", "--server", "nowhere", "--program", "p"])
        .fails_with(&["no linked server nowhere"]);
    db.link().rowtide(&["worker", "--server", "nowhere"]).fails_with(&["no linked server nowhere"]);
    let (long, deep) = ("k".repeat(1001), "[".repeat(100_000));
    for (option, value, cause) in [
        ("--args", "{id: 7}", "not JSON"),
        ("--args", "7", "neither a JSON object nor an array"),
        ("--args", &deep, "not JSON"),
        ("--cron", "every day", "no schedule"),
        ("--cron", "0 0 30 2 *", "never due"),
        ("--run-at", "whenever", "whenever"),
        ("--timeout", "0", "above zero"),
        ("--retry-delay", "soon", "no length of time"),
        ("--max-attempts", "0", "at least one attempt"),
        ("--priority", "99999", "priority"),
        ("--key", &long, "1 to 1000 bytes"),
    ] {
        db.rowtide(&["task", "add", "--server", "here", "--program", "p", option, value])
            .fails_with(&[cause]);
    }
    let huge = task("p", &format!("[\"{}\"]", "x".repeat(8 << 20)));
    assert!(queue::enqueue(&mut db.connect(), &huge).unwrap_err().cause().contains("at most 8 MiB"));
    assert_eq!(db.rowtide(&["task", "list", "--format", "json"]).ok(), "[]");
    for action in ["show", "retry", "cancel"] {
        db.rowtide(&["task", action, "7"]).fails_with(&["there is no task 7"]);
    }
    db.rowtide(&["task", "list", "--state", "lost"]).fails_with(&["no state", "dead"]);
    db.spawn_worker(&["--concurrency", "0"]).wait().fails_with(&["1 to 1000"]);
}

#[test]
fn the_server_is_asked_about_the_procedure_its_database_and_its_arguments() {
    let db = Database::postgres();
    db.link().sql(EFFECTS);
    for (options, cause) in [
        (&["nope"][..], "no procedure or function nope"),
        (&["note; DROP TABLE effects"], "note; "),
        (&["a.b.note"], "too many parts"),
        (&["note", "--args", "[1]", "--database", "nowhere"], "\"nowhere\" does not exist"),
        (&["note"], "do not fit public.note(n bigint)"),
        (&["note", "--args", r#"{"m": 1}"#], "do not fit"),
        (&["note", "--args", "[1, 2]"], "do not fit"),
    ] {
        let outcome = db.rowtide(&[&["task", "add", "--server", "here", "--procedure"], options].concat());
        outcome.fails_with(&[&cause.to_lowercase()]);
    }
}

#[test]
fn sql_refuses_what_it_can_know_and_the_rest_fails_alone() {
    let db = Database::postgres();
    db.link().sql(EFFECTS);
    for (arguments, cause) in [
        ("'nowhere', 'note'", "no linked server nowhere"),
        ("'here'", "either a procedure or a program"),
        ("'here', 'note', '7'", "neither a JSON object nor an array"),
        ("'here', 'note', run_at => 'infinity'", "out of range"),
        ("'here', 'note', timeout => '-1 s'", "above zero"),
        ("'here', 'note', key => ''", "1 to 1000 bytes"),
    ] {
        db.try_sql(&format!("SELECT rowtide.enqueue({arguments})")).fails_with(&[cause]);
    }
    let enqueue =
        |arguments| db.sql(&format!("SELECT rowtide.enqueue('here', {arguments})")).parse().unwrap();
    let hopeless = [
        ("'nope'", "no procedure"),
        ("'\"unclosed'", "unclosed"),
        ("'note', '[1]', 'nowhere'", "does not exist"),
        ("'note', '[\"seven\"]'", "bad arguments"),
        ("'note', '{\"m\": 1}'", "bad arguments"),
    ]
    .map(|(arguments, cause)| (enqueue(arguments), cause));
    enqueue("'note', '[7]'");
    db.drain(&[]);
    for (id, cause) in hopeless {
        assert_eq!(db.await_state(id, State::Dead).attempts, 1);
        assert_error(&db.task(id), &[cause]);
    }
    assert_eq!(db.sql("SELECT n FROM effects"), "7");
}
