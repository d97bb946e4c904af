//! Programs as tasks, and the configuration that names them.

use rowtide::queue::{NewTask, State};
use rowtide_testkit::{Database, on_both_engines, wait_until};

use crate::support::*;

on_both_engines!(a_program_gets_its_task_as_data_and_its_output_is_kept, adding_can_wait_for_the_result);

fn a_program_gets_its_task_as_data_and_its_output_is_kept(db: &Database) {
    let args = r#"["$(touch injected); `touch injected`"]"#;
    let echoed = db.link().add(&["--program", "cat", "--args", args]);
    let described = db.add(&["--program", "describe", "--database", "shop"]);
    let [failed, flooded] = ["fail", "flood"].map(|name| db.add(&["--program", name, "--max-attempts", "1"]));
    let variables = "$ROWTIDE_TASK_ID $ROWTIDE_TASK_SERVER $ROWTIDE_TASK_DATABASE $# ${ROWTIDE_DB-unset}";
    let programs = [
        "cat=cat".into(),
        db.script("describe", &format!("echo {variables}")),
        db.script("fail", "echo no luck >&2; exit 3"),
        db.script("flood", "head -c 20000000 /dev/zero; sleep 600 &"),
    ];
    db.drain(&programs.iter().flat_map(|program| ["--program", program]).collect::<Vec<_>>());
    assert_eq!(result(&db.task(echoed)), args);
    assert!(!db.folder().join("injected").exists());
    assert_eq!(result(&db.task(described)), r#""2 here shop 0 unset""#);
    assert_error(&db.task(failed), &["exit status: 3", "no luck"]);
    assert!(result(&db.task(flooded)).contains("is not kept"));
}

fn adding_can_wait_for_the_result(db: &Database) {
    let _worker = db.link().spawn_worker(&["--program", "cat=cat", "--program", "no=false"]);
    let add = ["task", "add", "--server", "here", "--wait", "--max-attempts", "1", "--program"];
    assert_eq!(db.rowtide(&[&add[..], &["cat", "--args", "[1]"]].concat()).ok(), "[1]");
    db.rowtide(&[&add[..], &["no"]].concat()).fails_with(&["is dead", "exit status: 1"]);
}

#[test]
fn only_configured_programs_run() {
    let db = Database::sqlite();
    let [greeted, path, bare] =
        ["greet", "/bin/true", "true"].map(|name| db.link().enqueue(task(name, "{}")));
    let own = db.enqueue(task("own", "{}"));
    db.script("own", "echo 7");
    let config = "\u{feff}[programs]\r\ngreet = [\"echo\", \"a  $HOME\"]\r\nown = \"../own.sh\"\r\n";
    std::fs::create_dir(db.folder().join("etc")).unwrap();
    std::fs::write(db.folder().join("etc/worker.toml"), config).unwrap();
    db.drain(&["--config", "etc/worker.toml"]);
    assert_eq!((result(&db.task(greeted)), result(&db.task(own))), (r#""a  $HOME""#, "7"));
    for id in [path, bare] {
        assert_error(&db.await_state(id, State::Dead), &["no program"]);
    }
    std::fs::write(db.folder().join("rowtide.toml"), "[programs]\nx = \"echo hi\"").unwrap();
    db.spawn_worker(&[]).wait().fails_with(&["the program x", "no file 'echo hi'", "no shell"]);
}

#[test]
fn a_timeout_kills_a_program_that_ignores_signals_and_its_children() {
    let db = Database::sqlite();
    let timeout = std::time::Duration::from_secs(2);
    let deaf = db.link().script("deaf", "trap '' TERM; sleep 600 & echo $! > child; wait");
    wait_until("the program has got as far as its child before the timeout", || {
        let id = db.enqueue(NewTask { timeout, max_attempts: 1, ..task("deaf", "{}") });
        db.drain(&["--program", &deaf]);
        assert_error(&db.task(id), &["timed out"]);
        !db.file("child").is_empty()
    });
    await_end(&db.file("child"));
}

#[test]
fn a_program_and_its_children_end_with_a_worker_that_is_killed() {
    let db = Database::sqlite();
    db.link().enqueue(task("deaf", "{}"));
    // Its input comes once it is watched.
    let script = "trap '' TERM HUP; cat; sleep 600 & echo $$ $! > new; mv new processes; wait";
    let worker = db.spawn_worker(&["--program", &db.script("deaf", script)]);
    wait_until("the program runs", || !db.file("processes").is_empty());
    worker.signal("KILL");
    db.file("processes").split(' ').for_each(await_end);
}

fn await_end(process: &str) {
    let status = format!("/proc/{}/status", process.parse::<u32>().unwrap());
    wait_until("the process has ended", || {
        std::fs::read_to_string(&status).map_or(true, |status| status.contains("zombie"))
    });
}
