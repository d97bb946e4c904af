//! Small file systems that can really fill up, mounted in a user namespace so that no root is needed.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// Tells the test that it runs inside the namespace, and where the disks are.
const FOLDER: &str = "ROWTIDE_SOAK_DISKS";

/// Mounting takes the namespace's root, whom PostgreSQL refuses. So a second namespace follows.
const MOUNT_AND_RUN: &str = r#"set -e
    for disk in "$TMPDIR/sources" "$TMPDIR/targets"; do
        mkdir "$disk"
        mount -t tmpfs -o "size=$0" tmpfs "$disk"
    done
    ip link set lo up
    touch "$TMPDIR/mounted"
    unshare --map-user=65534 --map-group=65534 "$@"
    exit"#;

pub struct Disk(PathBuf);

pub struct Disks {
    pub sources: Disk,
    pub targets: Disk,
}

pub fn mounted() -> Option<Disks> {
    let folder = PathBuf::from(std::env::var_os(FOLDER)?);
    Some(Disks { sources: Disk(folder.join("sources")), targets: Disk(folder.join("targets")) })
}

/// Runs a test of this program in a process for which [`mounted`] finds disks that last for `duration`.
pub fn run_again_with_disks(test: &str, duration: Duration) {
    let (folder, megabytes) = (tempfile::tempdir().unwrap(), 256 + duration.as_secs() / 8);
    let status = Command::new("unshare")
        // Nothing outlives the run, not even a frozen process, and nobody takes a stopped server's port.
        .args(["--map-root-user", "--mount", "--ipc", "--net", "--pid", "--kill-child", "--mount-proc"])
        .args(["sh", "-c", MOUNT_AND_RUN, &format!("{megabytes}m")])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", test, "--nocapture"])
        .envs([(FOLDER, folder.path()), ("TMPDIR", folder.path())])
        .status()
        .expect("the soak needs unshare, of util-linux");
    assert!(folder.path().join("mounted").exists(), "the soak needs the right to mount in a user namespace");
    assert!(status.success(), "the soak has failed");
    assert!(folder.path().join("rowtide.toml").exists(), "there is no test {test}");
}

impl Disk {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Takes all the room that is free now.
    pub fn fill(&self) {
        let mut ballast = File::options().create(true).append(true).open(self.ballast()).unwrap();
        let zeros = vec![0; 1 << 20];
        let refusal = std::iter::repeat_with(|| ballast.write_all(&zeros)).find_map(Result::err);
        assert_eq!(refusal.unwrap().kind(), ErrorKind::StorageFull);
    }

    pub fn free(&self) {
        fs::remove_file(self.ballast()).unwrap();
    }

    fn ballast(&self) -> PathBuf {
        self.0.join("ballast")
    }
}
