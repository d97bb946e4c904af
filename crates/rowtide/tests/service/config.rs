//! `rowtide.toml`, `rowtide init` and `serve --check`.

use rowtide_testkit::{Database, run};

use crate::*;

const SYNC: &str = "[sync.copy]\ntables = [\"orders\"]\nto = \"copy.db\"\nenable = \"cdc\"\n";

fn assert_untouched(db: &Database) {
    assert_eq!(db.sql("SELECT group_concat(name) FROM sqlite_schema WHERE type <> 'index'"), "orders");
    assert!(!db.folder().join("copy.db").exists());
}

#[test]
fn a_mistake_names_its_line_and_changes_nothing() {
    let db = Database::sqlite();
    db.sql(ORDERS);
    for (more, phrases) in [
        ("tabels = []", &["line 5", "`tabels`", "did you mean `tables`?"][..]),
        ("On-Gap = 'stop'", &["line 5", "did you mean `on_gap`?"]),
        ("zebra = 1", &["line 5", "choose from: tables, "]),
        ("mode = 'mirrror'", &["line 5", "mirror, soft-delete, history"]),
        ("exclude = 'secret-word'", &["line 5", "not a list"]),
        ("state = \"C:\\Users\\me\"", &["line 5", "single quotes"]),
        ("state = 'ftp://me:secret-word@host'", &["line 5", "sync.copy.state", "scheme"]),
        ("state = '${NO_SUCH_VARIABLE}'", &["line 5", "NO_SUCH_VARIABLE is not set"]),
        ("state = '${file:no-such-file}'", &["line 5", "cannot read"]),
        ("state = postgres://me:secret-word@host", &["line 5"]),
        ("mode = “mirror”", &["line 5", "a curly quote"]),
        ("mode\u{a0}= 'mirror'", &["line 5", "a no-break or wide space"]),
        ("[htp]", &["line 5", "did you mean `http`?"]),
        ("[http]\ntoken = 'secret-word'", &["line 6", "http.token", "16"]),
        ("[tds]\nrequire_tls = 'al'", &["line 6", "did you mean `all`?"]),
        ("[tds]\nlisten = '127.0.0.1:99999'", &["line 6", "cannot listen"]),
        ("[worker.a]\nlease = 'soon'", &["line 5", "worker.a", "no length of time"]),
        ("[worker.a]\nconcurrency = 0", &["line 5", "1 to 1000"]),
        ("[worker.a]\n[programs]\nmail = './absent'", &["line 7", "programs.mail"]),
        ("[database.other.sync.x]\ntables = []", &["line 5", "database.other", "no db"]),
        ("[sync.copy]", &["line 5", "duplicate"]),
    ] {
        write_config(&db, &format!("{SYNC}{more}\n"));
        for command in [&["serve"][..], &["serve", "--check"]] {
            let outcome = db.rowtide(command);
            outcome.fails_with(&[&["rowtide.toml"], phrases].concat());
            assert!(!outcome.stderr.contains("secret-word"), "{}", outcome.stderr);
        }
    }
    assert_untouched(&db);
}

#[test]
fn a_check_tries_every_part_and_changes_nothing() {
    let db = Database::sqlite();
    db.sql(ORDERS);
    write_config(&db, SYNC);
    assert!(db.rowtide(&["serve", "--check"]).ok().contains("sync copy: mirror of main.orders"));
    write_config(
        &db,
        &format!("{}[worker.nowhere]\n[database.gone]\ndb = 'gone.db'", SYNC.replace("orders", "order")),
    );
    let outcome = db.rowtide(&["serve", "--check"]);
    outcome.fails_with(&["3 problems"]);
    for topic in ["test: sync copy", "test: worker nowhere", "gone: database"] {
        assert!(outcome.stdout.contains(&format!("problem  {topic}")), "{}", outcome.stdout);
    }
    assert_untouched(&db);
}

#[test]
fn a_taken_port_starts_nothing() {
    let (db, taken) = (Database::sqlite(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    db.sql(ORDERS);
    write_config(&db, SYNC);
    db.rowtide(&["serve", "--http", &taken.local_addr().unwrap().to_string()])
        .fails_with(&["cannot listen", "fix:"]);
    assert_untouched(&db);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let db = Database::sqlite();
    db.sql(ORDERS);
    let text = format!("# Grüße\n{SYNC}mode = \"Soft_Delete\"\n");
    write_config(&db, &text);
    let (clean, windows) =
        (db.rowtide(&["serve", "--check"]).ok(), format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let save = |bytes: Vec<u8>| {
        std::fs::write(db.folder().join("rowtide.toml"), bytes).unwrap();
        db.rowtide(&["serve", "--check"])
    };
    assert_eq!(save(windows.clone().into_bytes()).ok(), clean);
    assert_eq!(save(windows.encode_utf16().flat_map(u16::to_le_bytes).collect()).ok(), clean);
    save(text.chars().map(|letter| letter as u8).collect()).fails_with(&["not UTF-8"]);
    save(vec![b'#'; 5 << 20]).fails_with(&["larger than 4 MB"]);
}

#[test]
fn any_password_works_from_a_file_or_the_environment() {
    const PASSWORD: &str = "p@ss:w/rd#50%?";
    let db = Database::postgres();
    db.sql(&format!("CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'"));
    db.server().write_file(
        "pg_hba.conf",
        "host all app 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n",
    );
    db.server().restart();
    std::fs::write(db.folder().join("password"), format!("\u{feff}{PASSWORD}\r\n  \r\n")).unwrap();
    let check = |secret: &str| {
        write_config(&db, &format!("db = '{}'", db.as_role(&format!("app:{secret}")).url()));
        run(db.command(&["serve", "--check"]).env_remove("ROWTIDE_DB").env("APP_PASSWORD", PASSWORD), "")
    };
    for secret in ["${file:password}", "${APP_PASSWORD}"] {
        let said = check(secret).ok();
        assert!(said.contains("reached") && !said.contains("p@ss") && !said.contains("p%40ss"), "{said}");
    }
    check("wrong").fails_with(&["1 problem"]);
    for (text, cause) in [(format!("{PASSWORD} \n"), "ends with a space"), ("\n".into(), "is empty")] {
        std::fs::write(db.folder().join("password"), text).unwrap();
        check("${file:password}").fails_with(&["line 1", cause]);
    }
}

#[test]
fn init_writes_a_file_that_works_and_keeps_passwords_out() {
    let db = Database::sqlite();
    db.rowtide(&["init"]).ok();
    assert!(run(db.command(&["serve", "--check"]).env_remove("ROWTIDE_DB"), "").ok().contains(db.url()));
    db.rowtide(&["init"]).fails_with(&["rowtide.toml exists"]);
    let printed = db.rowtide(&["init", "-", "--db", "postgres://me:secret-word@127.0.0.1/shop"]).ok();
    assert!(printed.contains(r#"db = "postgres://me@127.0.0.1/shop""#), "{printed}");
}

#[test]
fn the_template_is_right_and_has_a_key_for_every_sync_flag() {
    let db = Database::sqlite();
    let template = db.rowtide(&["init", "-"]).ok();
    let is_setting = |line: &&str| line.starts_with('#') && !line.starts_with("# ") && line.len() > 1;
    let settings: Vec<_> = template.lines().filter(is_setting).map(|line| &line[1..]).collect();
    write_config(&db, &settings.join("\n").replace("${WAREHOUSE_PASSWORD}", "x"));
    for secret in ["dashboard-token", "sa-password"] {
        std::fs::write(db.folder().join(secret), TOKEN).unwrap();
    }
    let config = rowtide::config::Config::read(&db.folder().join("rowtide.toml")).unwrap();
    assert_eq!((config.main.sync.len(), config.others["billing"].sync.len()), (1, 1));

    let of_one_run =
        ["name", "once", "dry-run", "reload", "replace-source", "config", "db", "log-format", "help"];
    let help = db.rowtide(&["sync", "-h"]).ok();
    let flags = help.lines().filter_map(|line| line.trim_start().strip_prefix("--")?.split(' ').next());
    let keys: Vec<_> =
        flags.filter(|flag| !of_one_run.contains(flag)).map(|flag| flag.replace('-', "_")).collect();
    assert!(keys.len() > 10, "{help}");
    for key in keys {
        assert!(settings.iter().any(|setting| setting.starts_with(&key)), "the template lacks {key}");
    }
}
