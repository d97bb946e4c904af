//! The servers and clients that `scripts/install-targets` installs.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Background, tool, wait_until};

/// A loopback port on which nobody listens. It lies below those that the system hands out, and no
/// other caller in this process gets it. So it stays free while its server is down.
pub fn free_port() -> u16 {
    static LAST: Mutex<u16> = Mutex::new(0);
    let mut last = LAST.lock().unwrap();
    if *last == 0 {
        *last = 10_000 + (std::process::id() % 40) as u16 * 500;
    }
    *last = (*last + 1..).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
    *last
}

/// A Python program of `crates/rowtide/tests/sync/targets/peers`, whose functions can be called.
pub struct Script(Mutex<(Child, BufReader<ChildStdout>)>);

impl Script {
    pub fn start(name: &str) -> Script {
        let mut python = Command::new(tool("targets/python/bin/python"));
        python.arg(
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../rowtide/tests/sync/targets/peers").join(name),
        );
        S3::log_in(&mut python);
        let mut child = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Script(Mutex::new((child, output)))
    }

    /// Takes the function's name and then its arguments.
    #[track_caller]
    pub fn call(&self, call: Value) -> Value {
        let mut line = String::new();
        {
            let (child, output) = &mut *self.0.lock().unwrap();
            writeln!(child.stdin.as_mut().unwrap(), "{call}").unwrap();
            output.read_line(&mut line).unwrap();
        }
        let mut answer: Value = serde_json::from_str(&line).expect("the script answers");
        assert!(answer["error"].is_null(), "{call} failed: {}", answer["error"].as_str().unwrap());
        answer["result"].take()
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let (child, _) = self.0.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        let _ = child.kill();
        let _ = child.wait();
    }
}

pub struct Meilisearch {
    pub port: u16,
    _server: Background,
    _folder: TempDir,
}

impl Meilisearch {
    pub const KEY: &str = "a-key-for-the-tests-alone";

    pub fn start() -> Meilisearch {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let mut command = Command::new(tool("targets/conda/bin/meilisearch"));
        command.args(["--no-analytics", "--log-level=ERROR", "--master-key", Meilisearch::KEY]);
        command.args(["--max-indexing-memory=256MB", &format!("--http-addr=127.0.0.1:{port}")]);
        let server = Background::start(command.current_dir(&folder));
        wait_until("Meilisearch listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Meilisearch { port, _server: server, _folder: folder }
    }
}

/// SeaweedFS, with one bucket. It may be kept in a static, since it ends when this process does.
pub struct S3 {
    pub port: u16,
    _guardian: Child,
}

impl S3 {
    pub const BUCKET: &str = "lake";

    /// Gives a program the server's keys, in place of whatever account the user has set up.
    pub fn log_in(command: &mut Command) -> &mut Command {
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"))
        {
            command.env_remove(name);
        }
        command
            .env("AWS_ACCESS_KEY_ID", "tests")
            .env("AWS_SECRET_ACCESS_KEY", "a-secret-for-the-tests-alone");
        command.env("AWS_REGION", "us-east-1").env("AWS_EC2_METADATA_DISABLED", "true")
    }

    pub fn start() -> S3 {
        let script = r#"cd "$(mktemp -d)"; "$@" -dir="$PWD" >log 2>&1 </dev/null & server=$!
            trap "" INT TERM; read -r _; kill -s KILL $server; wait $server; rm -rf "$PWD""#;
        let mut command = Command::new("sh");
        S3::log_in(&mut command).args(["-c", script, "sh"]).arg(tool("targets/conda/bin/weed"));
        command.args(["server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        command.args(["-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]);
        command.args(["-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"]);
        let [_, _, filer, port] = ["master", "volume", "filer", "s3"].map(|part| {
            let port = free_port();
            command.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", free_port())]);
            port
        });
        let guardian =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("S3 listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        wait_until("the bucket is made", || make_bucket(filer).is_ok_and(|answer| answer.contains(" 201 ")));
        S3 { port, _guardian: guardian }
    }
}

/// To SeaweedFS's filer, a bucket is a folder.
fn make_bucket(filer_port: u16) -> std::io::Result<String> {
    let mut filer = TcpStream::connect(("127.0.0.1", filer_port))?;
    write!(filer, "POST /buckets/{}/ HTTP/1.0\r\nContent-Length: 0\r\n\r\n", S3::BUCKET)?;
    std::io::read_to_string(filer)
}
