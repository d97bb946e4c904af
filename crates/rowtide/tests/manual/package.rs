//! The Debian package, made from this build's binary and unpacked outside the checkout.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rowtide_testkit::{Background, Database, rowtide, run, wait_until};
use tempfile::TempDir;

use crate::page::repository;

#[test]
fn the_debian_package_is_complete_and_its_service_syncs() {
    let folder = TempDir::new().unwrap();
    let mut make = Command::new(repository().join("scripts/package-deb"));
    make.arg(rowtide().get_program()).arg(folder.path()).env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    let package = run(make.current_dir(&folder), "").ok();
    let root = folder.path().join("root");
    run(Command::new("dpkg-deb").args(["--raw-extract", &package]).arg(&root), "").ok();

    check_contents(&root);
    check_completions(&root);
    check_service(&root);
}

fn read(root: &Path, path: &str) -> String {
    fs::read_to_string(root.join(path.trim_start_matches('/'))).unwrap()
}

fn check_contents(root: &Path) {
    let control = read(root, "DEBIAN/control");
    assert!(control.contains(concat!("Version: ", env!("CARGO_PKG_VERSION"))), "{control}");
    assert!(control.contains("Depends: libc6 (>= "), "{control}");
    assert!(read(root, "DEBIAN/conffiles").contains("/etc/rowtide/rowtide.toml\n"));
    assert_eq!(root.join("etc/rowtide/environment").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(read(root, "usr/share/doc/rowtide/docs/operations.md").contains("rowtide serve"));
    let man_page = root.join("usr/share/man/man1/rowtide-sync-reload.1.gz");
    assert!(run(Command::new("zcat").arg(man_page), "").ok().contains(".SH SYNOPSIS"));
}

fn check_completions(root: &Path) {
    let script = read(root, "usr/share/bash-completion/completions/rowtide");
    let press_tab = "COMP_WORDS=(rowtide changes --fol); COMP_CWORD=2; _rowtide rowtide --fol changes
        echo \"${COMPREPLY[@]}\"";
    assert_eq!(run(&mut Command::new("bash"), &(script + press_tab)).ok(), "--follow");
}

/// Runs the unit's own command line, with a sync added to the packaged configuration.
fn check_service(root: &Path) {
    let source = Database::postgres();
    let target = source.sibling("mart");
    source.sql("CREATE TABLE orders (id int PRIMARY KEY, status text); INSERT INTO orders VALUES (7, 'new')");
    let packaged = read(root, "etc/rowtide/rowtide.toml");
    let settings = format!(
        "{}\n[sync.mart]\ntables = ['orders']\nto = '{}'\nenable = 'cdc'\n",
        packaged.replace("/var/lib/rowtide/data", source.url()),
        target.url()
    );
    fs::write(root.join("etc/rowtide/rowtide.toml"), settings).unwrap();

    let unit = read(root, "usr/lib/systemd/system/rowtide.service");
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let mut words = line.split(' ').map(|word| match word.strip_prefix('/') {
        Some(path) => root.join(path),
        None => word.into(),
    });
    let mut command = Command::new(words.next().unwrap());
    let service = Background::start(command.args(words).args(["--http", "0"]).env_clear().current_dir(root));

    let mirrored = || target.try_sql("SELECT * FROM orders").stdout;
    wait_until("the table is copied", || mirrored() == "7|new\n");
    source.sql("UPDATE orders SET status = 'paid'");
    wait_until("the change arrives", || mirrored() == "7|paid\n");
    service.terminate().ok();
}
