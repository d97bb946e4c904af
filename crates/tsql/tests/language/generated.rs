//! Generated expressions, which the interpreter, PostgreSQL and SQLite must agree on.

use fastrand::Rng;
use rowtide_testkit::Database;

use crate::harness::{Client, Transcript, seed, server, with_stack};

const EXPRESSIONS: usize = 2000;
const ROWS: usize = 40;
const UNSUPPORTED: i32 = 40514;

/// Each column's kind (the first letter of its name), type and values.
const COLUMNS: [(&str, &str, &str); 20] = [
    ("i1", "tinyint", "0;1;7;255"),
    ("i2", "smallint", "-3;2;100;-32768"),
    ("i3", "int", "0;-1;5;12;2147483647"),
    ("i4", "bigint", "3;-40;5000000000"),
    ("i5", "bit", "0;1"),
    ("n1", "decimal(9,2)", "0;-0.05;2.5;1234567.89"),
    ("n2", "decimal(38,12)", "0.000000000001;-7.5;123456789012345.678"),
    ("n3", "money", "0.0005;-12.345;1000"),
    ("n4", "float", "0.1;-2.5;1e10;123456.789;1e-7"),
    ("n5", "real", "0.1;16777216;-3"),
    ("s1", "varchar(12)", "'';'aB c ';'12';' -3.50';'2024-02-29';'a%_';'É€'"),
    ("s2", "nvarchar(6)", "N'Ab';N'ß';N'é';N'Жж';N'b ';N'中'"),
    ("s3", "char(4)", "'a';'AB';'7';''"),
    ("t1", "date", "'0001-01-01';'2024-02-29';'2021-01-03';'9999-12-31'"),
    ("t2", "datetime", "'1753-01-01';'2023-12-31 23:59:59.997';'2000-01-31 12:00:00.003'"),
    ("t3", "datetime2(6)", "'2024-03-10 00:00:00.000001';'1899-12-31 23:59:59.5'"),
    ("t4", "time(3)", "'00:00';'13:14:15.678';'23:59:59.999'"),
    ("t5", "datetimeoffset(2)", "'2024-01-01 00:30:00.25 +05:45';'1999-12-31 23:00 -08:00'"),
    ("b1", "varbinary(4)", "0x;0x00;0x4142;0xFF000001"),
    ("b2", "binary(3)", "0x41;0x0102FF"),
];

/// The forms of each kind of expression: integer, number, string, time, binary and condition.
/// `$` and a kind is an operand, and `<a;b>` is one of `a` and `b`.
const FORMS: [(char, &[&str]); 6] = [
    (
        'i',
        &[
            "<0;1;2;-3;10>",
            "($i <+;-;*;/;%;&;|;^> $i)",
            "(<-;~> $i)",
            "<ABS;SIGN>($i)",
            "ROUND($i, -1)",
            "<TRY_;>CAST(<$i;$n;$s;$b> AS <bit;tinyint;smallint;int;bigint>)",
            "<LEN;DATALENGTH>(<$s;$b>)",
            "<ASCII;UNICODE>($s)",
            "CHARINDEX($s, $s<;, $i>)",
            "PATINDEX(<'%b%';'%[0-9]';'a%';'%[^a-c]%';'%'>, $s)",
            "DATEPART(<yy;qq;mm;dy;dd;wk;isowk;dw;hh;mi;ss;ms;mcs;tz>, $t)",
            "DATEDIFF<;_BIG>(<yy;qq;mm;dd;wk;hh;mi;ss;ms>, $t, $t)",
            "IIF($c, $i, $i)",
            "<ISNULL;COALESCE;NULLIF;GREATEST>($i, $i)",
        ],
    ),
    (
        'n',
        &[
            "<0.5;-1.25;3.0;2e0>",
            "($n <+;-;*;/;%> <$n;$i>)",
            "(- $n)",
            "<ABS;SIGN;FLOOR;CEILING>($n)",
            "ROUND($n, <-1;0;1;3><;, 1>)",
            "<TRY_;>CAST(<$i;$n;$s;$t> AS <decimal(5,1);decimal(30,8);money;smallmoney;float;real>)",
            "IIF($c, $n, <$n;$i>)",
            "<ISNULL;COALESCE;NULLIF;LEAST>($n, $n)",
        ],
    ),
    (
        's',
        &[
            "<'a';'B';' ';N'É';'1'>",
            "($s + $s)",
            "<UPPER;LOWER;LTRIM;RTRIM;TRIM;REVERSE;QUOTENAME>($s)",
            "<LEFT;RIGHT>($s, $i)",
            "SUBSTRING($s, $i, $i)",
            "REPLICATE($s, <0;2;-1>)",
            "REPLACE($s, $s, $s)",
            "STUFF($s, $i, $i, $s)",
            "<CONCAT;CONCAT_WS>($s, <$i;$n;$t>, $s)",
            "CAST(<$i;$n;$s;$t> AS <varchar(3);varchar(50);nvarchar(50);char(8);nchar(2)>)",
            "CONVERT(varchar(40), $t, <0;1;3;8;20;21;23;101;106;109;112;113;114;126;127>)",
            "CONVERT(varchar(7), $b, <1;2>)",
            "DATENAME(<mm;dw;yy>, $t)",
            "IIF($c, $s, $s)",
            "<ISNULL;COALESCE;NULLIF>($s, $s)",
        ],
    ),
    (
        't',
        &[
            "<TRY_;>CAST(<$t;$s;$i;$n> AS <date;time(1);smalldatetime;datetime;datetime2(0);datetime2(6);datetimeoffset(1)>)",
            "DATEADD(<yy;mm;wk;dd;hh;mi;ss;ms>, $i, $t)",
            "DATETRUNC(<yy;qq;mm;wk;dd;hh;ss;ms>, $t)",
            "EOMONTH($t<;, $i>)",
            "<SWITCHOFFSET;TODATETIMEOFFSET>($t, <-90;'+02:00';$i>)",
            "($t <+;-> <$i;$n>)",
            "<IIF($c,;COALESCE(> $t, $t)",
        ],
    ),
    ('b', &["($b + $b)", "SUBSTRING($b, $i, $i)", "CAST(<$i;$s;$b> AS <binary(2);binary(9);varbinary(3)>)"]),
    (
        'c',
        &[
            "<$i;$n> <=;!=;!>;!<> <$i;$n>",
            "$s <=;!=;!>;!<> $s",
            "$t <=;!>;!<> $t",
            "$b <=;!>;!<> $b",
            "$s LIKE <'a%';'%B';'_';'[a-c]%';N'%é%';'%[_]';$s>",
            "$s IN ($s, $s)",
            "$n BETWEEN $i AND $n",
            "<$i;$s;$t> IS NULL",
            "NOT ($c)",
        ],
    ),
];

fn pick<'a>(random: &mut Rng, choices: &'a str) -> &'a str {
    random.choice(choices.split(';').collect::<Vec<_>>()).unwrap()
}

/// Columns are written `@name`.
fn expression(random: &mut Rng, kind: char, depth: u32) -> String {
    if kind != 'c' && (depth == 0 || random.u8(..4) == 0) {
        let columns: Vec<_> = COLUMNS.iter().filter(|(name, ..)| name.starts_with(kind)).collect();
        return format!("@{}", random.choice(columns).unwrap().0);
    }
    let (_, forms) = FORMS.iter().find(|(own, _)| *own == kind).unwrap();
    let mut text = random.choice(*forms).unwrap().replace("!>", "!)").replace("!<", "!(");
    while let Some((before, rest)) = text.split_once('<') {
        let (choices, after) = rest.split_once('>').unwrap();
        text = format!("{before}{}{after}", pick(random, choices));
    }
    let text = text.replace("!)", "<=").replace("!(", ">=");
    let mut parts = text.split('$');
    let mut filled = parts.next().unwrap().to_owned();
    for part in parts {
        filled += &expression(random, part.chars().next().unwrap(), depth.saturating_sub(1));
        filled += &part[1..];
    }
    filled
}

fn table(random: &mut Rng) -> String {
    let columns = COLUMNS.map(|(name, sql_type, _)| format!("{name} {sql_type}"));
    let mut script = format!("CREATE TABLE samples (id int PRIMARY KEY, {})", columns.join(", "));
    for id in 0..ROWS {
        let row =
            COLUMNS.map(|(.., values)| if random.u8(..12) == 0 { "NULL" } else { pick(random, values) });
        script += &format!(" INSERT samples VALUES ({id}, {})", row.join(", "));
    }
    script
}

/// Which of two errors in one expression comes first is not defined.
fn outcome(transcript: &Transcript) -> String {
    if transcript.errors.is_empty() {
        transcript.lines.join(" ").replace("-0.0", "0.0")
    } else {
        "an error".into()
    }
}

#[test]
fn the_engines_agree_with_the_interpreter() {
    let databases = [Database::postgres(), Database::sqlite()];
    let mut clients = databases.each_ref().map(|database| Client::new(&server(database), None));
    let mut random = Rng::with_seed(seed());
    let script = table(&mut random);
    let declared = COLUMNS.map(|(name, sql_type, _)| format!("@{name} {sql_type}")).join(", ");
    let assigned = COLUMNS.map(|(name, ..)| format!("@{name} = {name}")).join(", ");
    let (mut compared, mut differences) = (0, Vec::new());
    with_stack(|| {
        clients.iter_mut().for_each(|client| drop(client.sql(&script)));
        for _ in 0..EXPRESSIONS {
            let kind = random.choice(['i', 'n', 's', 't', 'b']).unwrap();
            let (value, id) = (expression(&mut random, kind, 2), random.usize(..ROWS));
            let row = format!("FROM samples WHERE id = {id}");
            let interpreted =
                clients[1].run(&format!("DECLARE {declared} SELECT {assigned} {row} SELECT {value} AS x"));
            let query = format!("SELECT x FROM (SELECT {} AS x {row}) AS computed", value.replace('@', ""));
            for (client, engine) in clients.iter_mut().zip(["PostgreSQL", "SQLite"]) {
                let computed = client.run(&query);
                if computed.errors.iter().any(|error| error.number == UNSUPPORTED) {
                    continue;
                }
                compared += usize::from(computed.errors.is_empty());
                // Nor is it defined whether one operand is looked at, when another is NULL.
                let is_spared = [(&computed, &interpreted), (&interpreted, &computed)]
                    .iter()
                    .any(|(one, other)| one.rows() == "NULL" && !other.errors.is_empty());
                if (outcome(&computed) != outcome(&interpreted) && !is_spared) || computed.has_engine_error()
                {
                    let used: Vec<_> =
                        COLUMNS.iter().map(|(name, ..)| *name).filter(|name| value.contains(name)).collect();
                    let operands =
                        client.sql(&format!("SELECT {} {row}", [&used[..], &["id"]].concat().join(", ")));
                    let (got, expected) = (computed.lines.join(" "), interpreted.lines.join(" "));
                    differences
                        .push(format!("{value} with {used:?} = {operands}: {engine} {got}, not {expected}"));
                }
            }
        }
    });
    assert!(differences.is_empty(), "{} differ:\n\n{}", differences.len(), differences.join("\n\n"));
    assert!(compared > EXPRESSIONS, "only {compared} values were compared");
}
