//! `rowtide serve`, its configuration, the dashboard, and `rowtide doctor`.

mod browsing;
mod config;
mod dashboard;
mod doctor;
mod monitoring;
mod running;
mod takeover;

use std::process::Command;

use rowtide_testkit::{Background, Database, run, wait_until};

const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, status text)";
const TOKEN: &str = "a-token-for-the-tests";

fn write_config(db: &Database, text: &str) {
    std::fs::write(db.folder().join("rowtide.toml"), text).unwrap();
}

/// The table `orders`, captured.
fn shop(db: &Database) {
    db.sql(ORDERS);
    db.rowtide(&["enable", "orders"]).ok();
}

fn rows(db: &Database) -> String {
    db.try_sql("SELECT * FROM orders ORDER BY id").stdout.trim_end().replace('\n', " ")
}

/// A running `rowtide serve`, with its dashboard on a free port.
struct Served {
    process: Background,
    url: String,
}

impl Served {
    fn start(db: &Database) -> Served {
        Served::of(db.command(&["serve", "--http", "127.0.0.1:0"]).env("ROWTIDE_HTTP_TOKEN", TOKEN))
    }

    fn of(command: &mut Command) -> Served {
        let (mut process, mut url) = (Background::start(command), None);
        wait_until("the dashboard listens", || {
            assert!(process.is_running(), "the service has ended");
            let said = process.stdout();
            url = said
                .split_once("The dashboard is at ")
                .and_then(|(_, rest)| Some(rest.split_once('\n')?.0.into()));
            url.is_some()
        });
        Served { process, url: url.unwrap() }
    }

    /// The status and the body.
    fn curl(&self, path: &str, options: &[&str]) -> (u16, String) {
        let base = self.url.split('?').next().unwrap();
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--write-out", "\n%{http_code}"])
            .args(options)
            .arg(format!("{base}{path}"));
        let answer = run(&mut curl, "").ok();
        let (body, status) = answer.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), body.into())
    }

    fn page(&self, path: &str) -> String {
        let (status, body) = self.curl(&format!("pages/{path}"), &["--oauth2-bearer", TOKEN]);
        assert_eq!(status, 200, "{body}");
        body
    }

    #[track_caller]
    fn await_health(&self, status: u16, phrase: &str) {
        wait_until(&format!("/healthz says {phrase}"), || {
            let answer = self.curl("healthz", &[]);
            answer.0 == status && answer.1.contains(phrase)
        });
    }
}
