//! `rowtide.toml`.

use rowtide_testkit::{Database, Outcome, run};

use crate::rig::{MASK_KEY, Rig, TABLE};

fn sync_with(source: &Database, file: &[u8], arguments: &[&str]) -> Outcome {
    std::fs::write(source.folder().join("rowtide.toml"), file).unwrap();
    let mut command = source.command(&[&["sync", "--once"], arguments].concat());
    run(command.env_remove("ROWTIDE_DB").env("ROWTIDE_MASK_KEY", MASK_KEY).env("COPY", "copy"), "")
}

#[test]
fn a_file_does_what_the_options_do_however_it_was_saved() {
    let file = r#"
        db = "test.db"

        [sync.mart]
        tables = ["t"]
        to = "${COPY}.db"
        enable = "tracking"
        mode = "Soft_Delete"
        on_gap = "stop"
        exclude_columns = ["ssn"]
        mask = { "t.email" = "null" }
        where = { t = "id > 1" }
        rename = { t = "people" }
        rename_columns = { v = "name" }

        [sync.audit]
        tables = ["t"]
        to = "audit.db"
        enable = "cdc"
        mode = "history"
    "#;
    let windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
    let utf_16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [file.into(), windows.into_bytes(), utf_16] {
        let source = Database::sqlite();
        source.sql(
            "CREATE TABLE t (id integer PRIMARY KEY, v text, email text, ssn text);
             INSERT INTO t VALUES (1, 'a', 'e', 's'), (2, 'b', 'e', 's')",
        );
        sync_with(&source, &bytes, &[]).ok();
        let target = |name: &str| source.at(source.folder().join(name).to_str().unwrap());
        assert_eq!(
            target("copy.db").sql(".headers on\nSELECT * FROM people"),
            "id|name|email|__$deleted_at\n2|b||"
        );
        assert_eq!(target("audit.db").sql("SELECT count(*) FROM t_versions"), "2");
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let source = Database::sqlite();
    source.sql(TABLE);
    for (file, phrases) in [
        (&b"[sync.a]\nmasks = 1"[..], &["line 2", "masks"][..]),
        (b"[sync.a]\nmode = 'copy'", &["line 2", "mirror, soft-delete, history"]),
        (b"[sync.a]\nto = '${ROWTIDE_UNSET}'", &["ROWTIDE_UNSET is not set"]),
        (b"db = 'caf\xe9'", &["not UTF-8"]),
        (b"db = 'test.db'\n[sync.a]\ntables = ['t']", &["no target was given"]),
    ] {
        sync_with(&source, file, &[]).fails_with(phrases);
    }
    let leaky = sync_with(&source, b"[sync.a]\ntables = 'postgres://u:secret@127.0.0.1/d'", &[]);
    leaky.fails_with(&["line 2"]);
    assert!(!leaky.stderr.contains("secret"));
}

#[test]
fn a_sync_that_stops_holds_up_no_other() {
    let rig = Rig::sqlite_cdc();
    rig.source.sql(TABLE);
    rig.target.sql("CREATE TABLE strict (id integer PRIMARY KEY, v text CHECK (v <> 'bad'))");
    let sync = |name| {
        format!(
            "[sync.{name}]\ntables = ['t']\nto = '{}'\nenable = 'cdc'\nrename.t = '{name}'\n",
            rig.target.url()
        )
    };
    let file = format!("db = 'test.db'\n{}{}", sync("strict"), sync("lax"));
    sync_with(&rig.source, file.as_bytes(), &["--name", "lax"]).ok();
    assert!(!rig.manage(&["list"]).contains("strict"));

    let both = rig.source.spawn(&["sync"]);
    rig.source.sql("INSERT INTO t VALUES (1, 'bad')");
    rowtide_testkit::wait_until("one has stopped", || both.stderr().contains("the sync strict has stopped"));
    rig.source.sql("INSERT INTO t VALUES (2, 'good')");
    rig.await_rows("SELECT * FROM lax ORDER BY id", "1|bad 2|good");
    both.terminate().fails_with(&["id = 1"]);
}
