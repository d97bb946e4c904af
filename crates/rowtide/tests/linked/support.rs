//! A session whose answers read as lines of text, and a server with a linked one.

use std::io;
use std::net::{Shutdown, TcpStream};

use rowtide_db::tds::{self, Settings, Transport};
use rowtide_model::tsql::{Done, Sink, SqlColumn, SqlError, SqlValue};
use rowtide_tds::Client;
use rowtide_testkit::{Background, Database, Postgres, TdsServer};

pub struct Sql {
    client: Client<Transport>,
    socket: TcpStream,
}

#[derive(Default)]
pub struct Answer {
    /// Rows as `a|b`, and notices.
    pub lines: Vec<String>,
    pub errors: Vec<SqlError>,
    pub columns: Vec<SqlColumn>,
}

impl Sql {
    pub fn to(server: &TdsServer) -> Sql {
        Sql::log_in(server, server.user)
    }

    pub fn log_in(server: &TdsServer, user: &str) -> Sql {
        let url = format!("{user}:{}@127.0.0.1:{}/shop?encrypt=false", TdsServer::PASSWORD, server.port);
        let (transport, socket) = tds::log_in(&Settings::parse(&url).unwrap()).unwrap();
        Sql { client: Client::new(transport, tds::code_page), socket }
    }

    /// A new login that may only enter the database.
    pub fn guest(server: &TdsServer, name: &str) -> Sql {
        let password = TdsServer::PASSWORD;
        Sql::to(server).ok(&format!("CREATE LOGIN {name} WITH PASSWORD = N'{password}'; CREATE USER {name}"));
        Sql::log_in(server, name)
    }

    pub fn run(&mut self, batch: &str) -> Answer {
        let mut answer = Answer::default();
        if let Err(error) = self.client.batch(batch, &mut answer) {
            answer.errors.push(error);
        }
        answer
    }

    #[track_caller]
    pub fn ok(&mut self, batch: &str) -> String {
        let answer = self.run(batch);
        assert!(answer.errors.is_empty(), "{batch}\n{:?}", answer.errors);
        answer.lines.join("\n")
    }

    /// Returns the message.
    #[track_caller]
    pub fn fails(&mut self, batch: &str, number: i32) -> String {
        let errors = self.run(batch).errors;
        assert_eq!(errors.first().map(|error| error.number), Some(number), "{batch}\n{errors:?}");
        errors[0].message.clone()
    }

    /// A function that drops the connection.
    pub fn closer(&self) -> impl Fn() + use<> {
        let socket = self.socket.try_clone().unwrap();
        move || socket.shutdown(Shutdown::Both).unwrap()
    }
}

impl Sink for Answer {
    fn columns(&mut self, columns: &[SqlColumn]) -> io::Result<()> {
        self.columns = columns.to_vec();
        Ok(())
    }

    fn row(&mut self, row: &[SqlValue]) -> io::Result<()> {
        let shown =
            row.iter().zip(&self.columns).map(|(value, column)| value.display(column.sql_type).to_string());
        self.lines.push(shown.collect::<Vec<_>>().join("|"));
        Ok(())
    }

    fn message(&mut self, message: &SqlError) -> io::Result<()> {
        match message.is_notice() {
            true => self.lines.push(message.message.clone()),
            false => self.errors.push(message.clone()),
        }
        Ok(())
    }

    fn done(&mut self, _: Done) -> io::Result<()> {
        Ok(())
    }
}

/// A server that can encrypt passwords, under a key of the test's own.
pub fn with_key(server: TdsServer) -> TdsServer {
    let TdsServer { process, backend, .. } = server;
    drop(process);
    let mut command = backend.command(&["serve", "--tds", "127.0.0.1:0"]);
    command.env("ROWTIDE_SA_PASSWORD", TdsServer::PASSWORD).env("ROWTIDE_KEY", "5a".repeat(32));
    TdsServer::of(Background::start(&mut command), backend)
}

pub fn logging_postgres() -> Database {
    Database::on(Postgres::start(&["log_statement = all"]))
}

/// Parts 1 to 20, of which every fifth is heavy, and a bin for each of the first three.
pub const PARTS: &str = "
    CREATE TABLE parts (id int PRIMARY KEY, name nvarchar(30) NOT NULL, weight decimal(6,2), note varchar(20));
    CREATE TABLE bins (part int, amount int);
    DECLARE @i int = 1;
    WHILE @i <= 20 BEGIN
        INSERT parts VALUES (@i, CONCAT(N'Part ', @i), IIF(@i % 5 = 0, 9.5, 1.25), NULL); SET @i += 1
    END;
    INSERT bins VALUES (1, 10), (2, 20), (3, 30)";

/// A server whose linked server `far` has [`PARTS`] in its database `shop`.
pub struct Rig {
    pub near: TdsServer,
    pub far: Database,
    /// What serves `far`, if it is reached over TDS.
    pub far_server: Option<TdsServer>,
}

impl Rig {
    pub fn postgres() -> Rig {
        Rig::direct(&Database::sqlite(), logging_postgres())
    }

    pub fn sqlite() -> Rig {
        Rig::direct(&Database::postgres(), Database::sqlite().as_tsql_server())
    }

    pub fn tds() -> Rig {
        let (near, far) = (TdsServer::start(&Database::sqlite()), TdsServer::start(&Database::sqlite()));
        Sql::to(&far).ok(PARTS);
        let url = format!("sqlserver://sa@127.0.0.1:{}/shop", far.port);
        near.backend.rowtide(&["server", "add", "far", &url, "--password-env", "ROWTIDE_SA_PASSWORD"]).ok();
        Rig { near, far: far.backend.clone(), far_server: Some(far) }
    }

    fn direct(near: &Database, far: Database) -> Rig {
        far.rowtide(&["sql", "-q", &format!("CREATE DATABASE shop\nGO\nUSE shop\nGO\n{PARTS}")]).ok();
        let near = TdsServer::start(near);
        let url = far.url();
        Sql::to(&near).ok(&format!("EXEC sp_addlinkedserver 'far', @datasrc = '{url}', @catalog = 'shop'"));
        Rig { near, far, far_server: None }
    }

    pub fn sql(&self) -> Sql {
        Sql::to(&self.near)
    }
}

/// Turns functions that take a `&Rig` into one test for each kind of linked server.
macro_rules! on_each_remote {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::Rig;

            #[test]
            fn postgres() {
                super::$test(&Rig::postgres());
            }

            #[test]
            fn sqlite() {
                super::$test(&Rig::sqlite());
            }

            #[test]
            fn tds() {
                super::$test(&Rig::tds());
            }
        }
    )*};
}
pub(crate) use on_each_remote;

/// Two services, where `client` begins dialogs with `worker`.
pub const SERVICES: &str = "
    CREATE MESSAGE TYPE request VALIDATION = NONE;
    CREATE MESSAGE TYPE reply;
    CREATE CONTRACT job (request SENT BY INITIATOR, reply SENT BY TARGET);
    CREATE QUEUE replies;
    CREATE QUEUE requests;
    CREATE SERVICE client ON QUEUE replies;
    CREATE SERVICE worker ON QUEUE requests (job, [DEFAULT])";

/// Begins a dialog, sends these requests, and returns its handle as a declaration of `@h`.
#[track_caller]
pub fn request(sql: &mut Sql, bodies: &[&str]) -> String {
    let send = |body: &&str| format!("SEND ON CONVERSATION @h MESSAGE TYPE request ('{body}');");
    let sends: String = bodies.iter().map(send).collect();
    let begin =
        "BEGIN DIALOG @h FROM SERVICE client TO SERVICE 'worker' ON CONTRACT job WITH ENCRYPTION = OFF";
    let handle = sql.ok(&format!("DECLARE @h uniqueidentifier; {begin}; {sends} SELECT @h"));
    format!("DECLARE @h uniqueidentifier = '{handle}';")
}

pub const BODY: &str = "CAST(message_body AS varchar(max))";
