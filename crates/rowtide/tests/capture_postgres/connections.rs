//! TLS and logins, each for the SQL connection and the replication connection.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rowtide_testkit::{Database, Outcome, run};

use crate::support::*;

/// As PostgreSQL's manual makes them: a root, certificates that it signs, and a self-signed one.
const CERTIFICATES: &str = r#"set -e
    request() { name=$1; shift; openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout $name.key "$@"; }
    sign() { name=$1; shift; openssl x509 -req -in $name.csr -CA root.crt -CAkey root.key -CAcreateserial -out $name.crt "$@"; }
    request root -x509 -subj /CN=root -out root.crt
    request own -x509 -subj /CN=localhost -out own.crt
    request server -subj /CN=server -out server.csr
    echo subjectAltName=DNS:localhost > names; sign server -extfile names
    request plain -subj /CN=localhost -out plain.csr; sign plain
    request client -subj /CN=app -out client.csr; sign client"#;

/// A server with TLS, on which the role `app` has the password `p@ss:w\rd`.
struct Secured(Database);

const PASSWORD: &str = r"p@ss:w\rd";
const IN_URL: &str = "app:p%40ss%3Aw%5Crd";

impl Secured {
    fn new(certificate: &str, rule: &str) -> Secured {
        let secured = Secured(Database::postgres());
        let db = &secured.0;
        run(Command::new("sh").args(["-c", CERTIFICATES]).current_dir(db.folder()), "").ok();
        db.sql(&format!("CREATE ROLE app LOGIN SUPERUSER PASSWORD '{PASSWORD}'; {T}"));
        db.enable(&["t"]);
        db.server().configure(&["ssl = on", "ssl_ca_file = 'root.crt'"]);
        secured.restart(certificate, rule);
        secured
    }

    /// `rule` is the connection type and the method of `app`'s line in `pg_hba.conf`.
    fn restart(&self, certificate: &str, rule: &str) {
        let (server, (kind, method)) = (self.0.server(), rule.split_once(' ').unwrap());
        let copy =
            |from: &str, to| server.write_file(to, &fs::read_to_string(self.0.folder().join(from)).unwrap());
        copy("root.crt", "root.crt");
        copy(&format!("{certificate}.crt"), "server.crt");
        copy(&format!("{certificate}.key"), "server.key");
        let rules = format!("host all postgres 127.0.0.1/32 trust\n{kind} all app 127.0.0.1/32 {method}\n");
        server.write_file("pg_hba.conf", &rules);
        server.restart();
    }

    fn url(&self, login: &str, host: &str, parameters: &str) -> String {
        format!("postgres://{login}@{host}:{}/postgres?{parameters}", self.0.server().port())
    }

    /// Captures one new row, which takes both connections.
    fn capture(&self, url: &str, variables: &[(&str, &str)]) -> Outcome {
        self.0.sql("INSERT INTO t SELECT count(*) FROM t");
        let mut command = self.0.at(url).command(&["capture", "--once"]);
        let outcome = run(command.env("HOME", self.0.folder()).envs(variables.iter().copied()), "");
        assert!(outcome.code != Some(0) || !outcome.stdout.contains("Captured 0"), "{outcome:?}");
        assert!(!outcome.stderr.contains("p@ss") && !outcome.stderr.contains("p%40ss"), "{outcome:?}");
        outcome
    }

    fn with(&self, host: &str, parameters: &str) -> Outcome {
        self.capture(&self.url(IN_URL, host, parameters), &[])
    }
}

#[test]
fn each_sslmode_checks_what_libpq_checks() {
    let server = Secured::new("server", "hostssl scram-sha-256");
    for mode in ["allow", "prefer", "require", "verify-ca&sslrootcert=root.crt"] {
        server.with("127.0.0.1", &format!("sslmode={mode}")).ok();
    }
    server.with("localhost", "sslmode=verify-full&sslrootcert=root.crt").ok();
    for (host, mode, cause) in [
        ("localhost", "disable", "pg_hba.conf"),
        ("127.0.0.1", "verify-full&sslrootcert=root.crt", "name"),
        ("localhost", "verify-ca&sslrootcert=own.crt", "certificate"),
        ("localhost", "require&sslrootcert=own.crt", "certificate"),
        ("localhost", "verify-full", "certificate"),
        ("localhost", "verify-ca", "root certificate"),
        ("localhost", "verify-ca&sslrootcert=missing.crt", "missing.crt"),
    ] {
        server.with(host, &format!("sslmode={mode}")).fails_with(&[cause, "fix:"]);
    }
    server.restart("server", "hostnossl scram-sha-256");
    server.with("localhost", "sslmode=prefer").ok();
    server.with("localhost", "sslmode=require").fails_with(&["pg_hba.conf"]);
}

#[test]
fn a_self_signed_certificate_can_be_its_own_root() {
    let server = Secured::new("own", "hostssl scram-sha-256");
    server.with("localhost", "sslmode=require").ok();
    server.with("localhost", "sslmode=verify-full&sslrootcert=own.crt").ok();
    server.with("127.0.0.1", "sslmode=verify-full&sslrootcert=own.crt").fails_with(&["name"]);
    server.with("localhost", "sslmode=verify-ca&sslrootcert=root.crt").fails_with(&["certificate"]);
}

#[test]
fn a_certificate_with_no_extensions_still_encrypts() {
    let server = Secured::new("plain", "hostssl scram-sha-256");
    server.with("localhost", "").ok();
    server.with("localhost", "sslmode=require&channel_binding=require").ok();
}

#[test]
fn a_client_certificate_logs_in() {
    let server = Secured::new("server", "hostssl cert");
    server.capture(&server.url("app", "localhost", "sslcert=client.crt&sslkey=client.key"), &[]).ok();
    server.capture(&server.url("app", "localhost", ""), &[]).fails_with(&["client certificate"]);
}

#[test]
fn scram_is_bound_to_the_tls_session_on_request() {
    let server = Secured::new("server", "host scram-sha-256");
    server.with("localhost", "channel_binding=require").ok();
    server.with("localhost", "channel_binding=disable").ok();
    server.with("localhost", "sslmode=disable").ok();
    server.with("localhost", "sslmode=disable&channel_binding=require").fails_with(&["channel binding"]);
    server
        .capture(&server.url("app:p%40ss", "localhost", ""), &[])
        .fails_with(&["password authentication failed"]);
    server.capture(&server.url("app", "localhost", ""), &[]).fails_with(&["password", "PGPASSWORD"]);
}

#[test]
fn md5_and_plain_passwords_log_in() {
    let server = Secured::new("server", "host md5");
    server.0.sql(&format!("SET password_encryption = md5; ALTER ROLE app PASSWORD '{PASSWORD}'"));
    server.with("localhost", "").ok();
    server.with("localhost", "channel_binding=require").fails_with(&["channel binding"]);
    server.restart("server", "host password");
    server.with("localhost", "").ok();
}

#[test]
fn variables_and_the_password_file_fill_in_the_url() {
    let server = Secured::new("server", "hostssl scram-sha-256");
    let port = server.0.server().port().to_string();
    let variables = [
        ("PGHOST", "localhost"),
        ("PGPORT", &port),
        ("PGUSER", "app"),
        ("PGDATABASE", "postgres"),
        ("PGSSLMODE", "verify-full"),
        ("PGSSLROOTCERT", "root.crt"),
        ("PGOPTIONS", "-c DateStyle=German"),
    ];
    server.capture("postgres://", &[&variables[..], &[("PGPASSWORD", PASSWORD)]].concat()).ok();
    let file = server.0.folder().join(".pgpass");
    fs::write(&file, format!("localhost:{port}:*:other:wrong\r\nlocalhost:{port}:*:app:p@ss\\:w\\\\rd\r\n"))
        .unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    server.capture("postgres://", &variables).fails_with(&[".pgpass", "chmod 600"]);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    server.capture("postgres://", &variables).ok();
    let text = fs::read_to_string(&file).unwrap();
    fs::write(&file, Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes)))
        .unwrap();
    server.capture("postgres://", &variables).ok();
    fs::write(&file, text.replace('\r', " ")).unwrap();
    server.capture("postgres://", &variables).fails_with(&["ends with a space"]);
}

#[test]
fn a_unix_socket_carries_both_connections() {
    let db = captured(T);
    let folder = db.line("SHOW data_directory");
    db.server().configure(&[&format!("unix_socket_directories = '{folder}'")]);
    db.server().restart();
    db.sql("INSERT INTO t VALUES (1)");
    let by_socket = db.at(format!("postgres://postgres@/postgres?host={folder}&port={}", db.server().port()));
    assert_eq!(by_socket.changes(&["t"]), ["2|1|"]);
}
