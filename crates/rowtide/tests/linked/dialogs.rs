//! Service Broker's statements.

use rowtide_testkit::{Database, TdsServer, on_both_engines, wait_until};

use crate::support::{BODY, SERVICES, Sql, request};

on_both_engines!(
    a_dialog_from_beginning_to_end,
    mistakes_have_their_numbers,
    five_rollbacks_disable_a_queue,
    undeliverable_messages_wait,
    rights_are_enforced,
    concurrent_readers_get_each_message_once_and_in_order,
);

fn start(db: &Database) -> (TdsServer, Sql) {
    let server = TdsServer::start(db);
    let mut sql = Sql::to(&server);
    sql.ok(SERVICES);
    (server, sql)
}

fn a_dialog_from_beginning_to_end(db: &Database) {
    let (_server, mut sql) = start(db);
    let first = request(&mut sql, &["a", "b"]);
    let second = request(&mut sql, &["x"]);
    sql.ok(&format!("{first} SEND ON CONVERSATION @h MESSAGE TYPE request ('c')"));
    sql.ok(&format!("{first} BEGIN TRAN; SEND ON CONVERSATION @h MESSAGE TYPE request ('undone'); ROLLBACK"));
    assert_eq!(sql.ok(&format!("SELECT {BODY} FROM requests ORDER BY queuing_order")), "a\nb\nx\nc");

    let columns =
        format!("message_sequence_number, service_name, service_contract_name, message_type_name, {BODY}");
    assert_eq!(sql.ok(&format!("RECEIVE TOP (1) {columns} FROM requests")), "0|worker|job|request|a");
    let reply = format!(
        "DECLARE @t TABLE (handle uniqueidentifier, body varchar(9)); DECLARE @h uniqueidentifier;
         RECEIVE conversation_handle, {BODY} FROM requests INTO @t; SELECT @@ROWCOUNT; SELECT body FROM @t;
         SELECT @h = handle FROM @t; SEND ON CONVERSATION @h MESSAGE TYPE reply (N'ja'); END CONVERSATION @h"
    );
    assert_eq!(sql.ok(&reply), "2\nb\nc");
    sql.ok("DECLARE @h uniqueidentifier; RECEIVE @h = conversation_handle FROM requests;
            END CONVERSATION @h WITH ERROR = 7 DESCRIPTION = 'a < b'");

    let text = "RIGHT(message_type_name, 9), CAST(message_body AS nvarchar(max))";
    let error = sql.ok(&format!("{second} RECEIVE {text} FROM replies WHERE conversation_handle = @h"));
    assert!(
        error.starts_with("ker/Error") && error.contains("<Code>7</Code><Description>a &lt; b"),
        "{error}"
    );
    assert_eq!(sql.ok(&format!("RECEIVE {text} FROM replies")), "reply|ja\nEndDialog|NULL");
    sql.fails(&format!("{first} SEND ON CONVERSATION @h MESSAGE TYPE request"), 8429);
    assert_eq!(sql.ok("SELECT state FROM sys.conversation_endpoints"), "DI\nDI");
    sql.ok(&format!("{first} END CONVERSATION @h"));
    sql.ok(&format!("{second} END CONVERSATION @h WITH CLEANUP"));
    assert_eq!(
        sql.ok("SELECT * FROM sys.conversation_endpoints; RECEIVE * FROM replies; SELECT @@ROWCOUNT"),
        "0"
    );

    sql.ok("DECLARE @h uniqueidentifier; BEGIN DIALOG @h FROM SERVICE client TO SERVICE 'worker' WITH LIFETIME = 1");
    wait_until("the dialog has expired", || {
        sql.ok(&format!("RECEIVE {text} FROM replies")).contains("-8489")
    });
}

fn mistakes_have_their_numbers(db: &Database) {
    let (_server, mut sql) = start(db);
    let handle = request(&mut sql, &[]);
    for (statement, number) in [
        ("SEND ON CONVERSATION @h", 8431),
        ("SEND ON CONVERSATION @h MESSAGE TYPE reply", 8432),
        ("SEND ON CONVERSATION @h MESSAGE TYPE Request", 208),
        ("SEND ON CONVERSATION @h MESSAGE TYPE request (NULL)", 8433),
        ("SET @h = NEWID(); END CONVERSATION @h", 8426),
        ("SET @h = NULL; END CONVERSATION @h", 8418),
        ("BEGIN DIALOG @h FROM SERVICE nobody TO SERVICE 'worker'", 208),
        ("BEGIN DIALOG @h FROM SERVICE client TO SERVICE 'worker' WITH LIFETIME = 0", 8411),
        ("RECEIVE @h = conversation_handle, status FROM requests", 8447),
        ("RECEIVE * FROM missing", 208),
        ("CREATE QUEUE Requests", 2714),
        ("CREATE TABLE requests (a int)", 2714),
        ("CREATE SERVICE other ON QUEUE missing", 15151),
        ("DROP QUEUE requests", 3716),
        ("DROP CONTRACT job", 3716),
        ("DROP MESSAGE TYPE reply", 3716),
        ("DROP VIEW requests", 3705),
    ] {
        sql.fails(&format!("{handle} {statement}"), number);
    }
    assert_eq!(
        sql.ok("SELECT name FROM sys.service_queues WHERE object_id = OBJECT_ID('requests', 'SQ')"),
        "requests"
    );
    sql.ok("DROP SERVICE worker; DROP SERVICE client; DROP QUEUE requests; DROP CONTRACT job; DROP MESSAGE TYPE reply");
    assert_eq!(sql.ok("SELECT name FROM sys.service_queues; SELECT name FROM sys.services"), "replies");
}

fn five_rollbacks_disable_a_queue(db: &Database) {
    let (server, mut sql) = start(db);
    request(&mut sql, &["fine", "poison"]);
    let receive = format!("RECEIVE TOP (1) {BODY} FROM requests");
    let attempt = format!("BEGIN TRAN; {receive}; ROLLBACK");
    (0..4).for_each(|_| assert_eq!(sql.ok(&attempt), "fine"));
    // A commit starts the count again.
    assert_eq!(sql.ok(&receive), "fine");
    (0..4).for_each(|_| assert_eq!(sql.ok(&attempt), "poison"));
    // A reader that dies counts too.
    assert_eq!(Sql::to(&server).ok(&format!("BEGIN TRAN; {receive}")), "poison");
    let state = "SELECT is_receive_enabled FROM sys.service_queues WHERE name = 'requests'";
    wait_until("the queue is disabled", || sql.ok(state) == "0");
    sql.fails(&receive, 9617);
    sql.ok("ALTER QUEUE requests WITH STATUS = ON, POISON_MESSAGE_HANDLING (STATUS = OFF)");
    (0..7).for_each(|_| assert_eq!(sql.ok(&attempt), "poison"));
}

fn undeliverable_messages_wait(db: &Database) {
    let (_server, mut sql) = start(db);
    let send = |to: &str| {
        format!(
            "DECLARE @h uniqueidentifier; BEGIN DIALOG @h FROM SERVICE client TO SERVICE '{to}'; SEND ON CONVERSATION @h ('{to}')"
        )
    };
    sql.ok("ALTER QUEUE requests WITH STATUS = OFF; WAITFOR DELAY '00:00:00.01'");
    ["later", "worker", "client"].iter().for_each(|to| drop(sql.ok(&send(to))));
    assert_eq!(sql.ok("SELECT to_service_name FROM sys.transmission_queue ORDER BY 1"), "later\nworker");
    assert!(sql.ok("RECEIVE CAST(message_body AS nvarchar(max)) FROM replies").contains("-8408"));
    sql.ok("ALTER QUEUE requests WITH STATUS = ON; CREATE SERVICE later ON QUEUE requests ([DEFAULT])");
    let receive = format!("RECEIVE {BODY} FROM requests;");
    assert_eq!(
        sql.ok(&format!("SELECT * FROM sys.transmission_queue; {receive} {receive}")),
        "later\nworker"
    );
}

fn rights_are_enforced(db: &Database) {
    let (server, mut admin) = start(db);
    let (mut guest, handle) = (Sql::guest(&server, "guest1"), request(&mut admin, &["secret"]));
    for statement in [
        "RECEIVE * FROM requests",
        "SELECT * FROM requests",
        "SELECT * FROM sys.fn_queue_messages('requests')",
        "BEGIN DIALOG @h FROM SERVICE client TO SERVICE 'worker'",
        "SEND ON CONVERSATION @h MESSAGE TYPE request",
        "END CONVERSATION @h",
    ] {
        guest.fails(&format!("{handle} {statement}"), 229);
    }
    for statement in ["CREATE SERVICE mine ON QUEUE requests", "ALTER QUEUE requests WITH STATUS = OFF"] {
        guest.fails(statement, db.engine().pick(229, 15247));
    }
    assert_eq!(guest.ok("SELECT * FROM sys.conversation_endpoints"), "");

    admin.ok("GRANT RECEIVE ON replies TO guest1");
    request(&mut guest, &["mine"]);
    guest.fails("RECEIVE * FROM requests", 229);
    admin.ok("GRANT RECEIVE ON requests TO guest1");
    assert_eq!(guest.ok(&format!("RECEIVE {BODY} FROM requests")), "secret");
    admin.ok("REVOKE RECEIVE ON requests FROM guest1");
    guest.fails("RECEIVE * FROM requests", 229);
    if db.engine() == rowtide_db::Engine::Postgres {
        let native = db.at(db.server().url("shop")).as_role("guest1");
        native.try_sql("TABLE rowtide.dialog_messages").fails_with(&["permission denied"]);
        native.try_sql("SELECT rowtide.dialog_peek('worker', 0)").fails_with(&["permission was denied"]);
    }
}

fn concurrent_readers_get_each_message_once_and_in_order(db: &Database) {
    let (server, mut sql) = start(db);
    sql.ok("CREATE TABLE seen (place int IDENTITY PRIMARY KEY, handle uniqueidentifier, number int)");
    let reader = "DECLARE @h uniqueidentifier, @n int, @round int = 0;
        WHILE (SELECT COUNT(*) FROM seen) < 120 BEGIN
            BEGIN TRAN;
            WAITFOR (RECEIVE TOP (1) @h = conversation_handle, @n = message_sequence_number FROM requests), TIMEOUT 100;
            IF @@ROWCOUNT > 0 INSERT seen VALUES (@h, @n);
            SET @round += 1;
            IF @round % 7 = 0 ROLLBACK ELSE COMMIT
        END";
    std::thread::scope(|scope| {
        for mut own in [(); 3].map(|()| Sql::to(&server)) {
            scope.spawn(move || own.ok(reader));
        }
        (0..12).for_each(|_| drop(request(&mut sql, &["m"; 10])));
    });
    let misplaced = "SELECT COUNT(*), SUM(IIF(number + 1 = turn, 0, 1))
                     FROM (SELECT number, ROW_NUMBER() OVER (PARTITION BY handle ORDER BY place) AS turn FROM seen) s";
    assert_eq!(sql.ok(misplaced), "120|0");
}

#[test]
fn postgres_passes_over_a_locked_group() {
    let (server, mut sql) = start(&Database::postgres());
    let handle = request(&mut sql, &["a"]);
    request(&mut sql, &["other"]);
    sql.ok(&format!("{handle} SEND ON CONVERSATION @h MESSAGE TYPE request ('b')"));
    let (mut holder, receive) = (Sql::to(&server), format!("RECEIVE TOP (1) {BODY} FROM requests;"));
    assert_eq!(holder.ok(&format!("BEGIN TRAN; {receive}")), "a");
    assert_eq!(sql.ok(&receive.repeat(2)), "other");
    holder.ok("ROLLBACK");
    assert_eq!(sql.ok(&receive.repeat(2)), "a\nb");
}
