//! Mangled, huge and deeply nested text.

use fastrand::Rng;
use rowtide_testkit::{Database, on_both_engines};
use rowtide_tsql::{MAX_BATCH_BYTES, check};

use crate::corpus;
use crate::harness::{Client, seed, server, with_stack};

on_both_engines!(mangled_queries_end_only_themselves, limits_end_only_the_batch, large_statements_run);

const STRAYS: [&str; 22] = [
    "(",
    ")",
    ",",
    ".",
    ";",
    "'",
    "[",
    "\"",
    "/*",
    "--",
    "@",
    "*",
    "-",
    "\0",
    "😀",
    "0x",
    "1e",
    "NULL",
    "END",
    "SELECT",
    "99999999999999999999",
    "DEFAULT",
];

/// Drops, repeats, swaps or replaces a few words of a batch, or cuts it short.
fn mangled(random: &mut Rng, batches: &[String]) -> String {
    let words = |random: &mut Rng| -> Vec<&str> {
        random.choice(batches).unwrap().split_inclusive([' ', '\n', '(', ')', ',']).collect()
    };
    let (mut text, other) = (words(random), words(random));
    for _ in 0..random.usize(1..4) {
        let (here, there) = (random.usize(..text.len()), random.usize(..text.len()));
        match random.u8(..6) {
            0 => text[here] = "",
            1 => text.insert(here, text[there]),
            2 => text.swap(here, there),
            3 => text.insert(here, random.choice(STRAYS).unwrap()),
            4 => text[here] = random.choice(&other).unwrap(),
            _ => text.truncate(here + 1),
        }
    }
    text.concat()
}

#[test]
fn the_parser_answers_any_text_with_errors_that_have_a_line() {
    let (mut random, batches, mut accepted) = (Rng::with_seed(seed()), corpus::all_batches(""), 0);
    with_stack(|| {
        for _ in 0..20_000 {
            let text = mangled(&mut random, &batches);
            let errors = std::panic::catch_unwind(|| check(&text)).unwrap_or_else(|_| panic!("{text}"));
            let lines = 1..=text.split('\n').count() as u32;
            assert!(errors.iter().all(|error| lines.contains(&error.line)), "{text}\n{errors:?}");
            accepted += usize::from(errors.is_empty());
        }
    });
    assert!(accepted > 1000, "only {accepted} texts got past the parser");
}

/// Whatever gets past the parser is bound and run, and the engine never sees SQL that it rejects.
fn mangled_queries_end_only_themselves(database: &Database) {
    let mut batches = [corpus::all_batches("queries"), corpus::all_batches("changes")].concat();
    let (mut random, mut client) = (Rng::with_seed(seed()), Client::new(&server(database), None));
    let mut rejected = Vec::new();
    with_stack(|| {
        batches.retain(|batch| !batch.contains("MAXRECURSION"));
        batches.iter().for_each(|batch| drop(client.run(batch)));
        let texts = std::iter::repeat_with(|| mangled(&mut random, &batches));
        for text in texts.filter(|text| check(text).is_empty()).take(800) {
            client.sql("SET ROWCOUNT 0 SET FMTONLY OFF BEGIN TRAN");
            let run = std::panic::AssertUnwindSafe(|| client.run(&text));
            let transcript = std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("{text}"));
            if transcript.has_engine_error() {
                rejected.push(format!("{text}\n{:?}", transcript.errors));
            }
            assert_eq!(client.sql("SET FMTONLY OFF SELECT @@TRANCOUNT ROLLBACK"), "1", "{text}");
        }
    });
    assert!(rejected.is_empty(), "{}", rejected.join("\n\n"));
}

fn nested(depth: usize, before: &str, inside: &str, after: &str) -> String {
    format!("{}{inside}{}", before.repeat(depth), after.repeat(depth))
}

fn limits_end_only_the_batch(database: &Database) {
    let mut client = Client::new(&server(database), None);
    let doubling: String =
        (1..40).map(|n| format!(", c{n} AS (SELECT a.x FROM c{0} a, c{0} b)", n - 1)).collect();
    let cases = [
        (format!("SELECT {}", nested(20_000, "(", "1", ")")), 191),
        (format!("SELECT 1{}", "+1".repeat(20_000)), 191),
        (format!("SELECT {}", nested(20_000, "- ", "1", "")), 191),
        (format!("SELECT 1 WHERE {}", nested(20_000, "NOT ", "1 = 1", "")), 191),
        (format!("SELECT {}", nested(20_000, "CASE WHEN 1 = 1 THEN ", "1", " END")), 191),
        (nested(20_000, "SELECT * FROM (", "SELECT 1 x", ") t"), 191),
        (format!("SELECT * FROM {}", nested(20_000, "(", "t", ")")), 191),
        (format!("SELECT 1 FROM t{}", " CROSS JOIN t".repeat(20_000)), 191),
        (nested(20_000, "BEGIN ", "PRINT 1", " END"), 191),
        (nested(20_000, "IF 1 = 1 ", "PRINT 1", ""), 191),
        (format!("SELECT {}", nested(60, "NULLIF(", "1", ", 2)")), 8623),
        (format!("SELECT {}", nested(60, "CASE ", "1", " WHEN 1 THEN 1 WHEN 2 THEN 2 END")), 8623),
        (format!("WITH c0 AS (SELECT 1 x){doubling} SELECT * FROM c39"), 8623),
        (format!("SELECT 1{}", " ".repeat(MAX_BATCH_BYTES)), 8623),
        (format!("SELECT 1 WHERE 1 IN (1{})", ",1".repeat(500_000)), 8623),
        (format!("SELECT 1{}", ",1".repeat(5000)), 1056),
        (format!("SELECT 1 AS {}", "x".repeat(129)), 103),
        ("SELECT REPLICATE(CAST('ab' AS varchar(max)), 2000000000)".into(), 8115),
        (
            "DECLARE @s nvarchar(99) = 'EXEC sp_executesql @s, N''@s nvarchar(99)'', @s' \
          EXEC sp_executesql @s, N'@s nvarchar(99)', @s"
                .into(),
            217,
        ),
    ];
    with_stack(|| {
        for (text, number) in cases {
            assert_eq!(client.run(&text).numbers(), [number], "{text:.80}");

            assert_eq!(client.sql("SELECT 1"), "1");
        }
    });
}

fn large_statements_run(database: &Database) {
    let mut client = Client::new(&server(database), None);
    let numbers = |count, form: fn(usize) -> String| (0..count).map(form).collect::<String>();
    let cases = [
        (format!("INSERT t VALUES (-1){} SELECT @@ROWCOUNT", numbers(999, |n| format!(", ({n})"))), "1000"),
        (format!("SELECT COUNT(*) FROM t WHERE x IN (0{})", numbers(40_000, |n| format!(", {n}"))), "999"),
        (format!("SELECT COUNT(*) FROM t WHERE x = 0{}", numbers(2000, |n| format!(" OR x = {n}"))), "999"),
        (
            format!(
                "SELECT COUNT(*) FROM (SELECT 0 x{}) u",
                numbers(600, |n| format!(" UNION ALL SELECT {n}"))
            ),
            "601",
        ),
        (format!("SELECT x{} FROM t WHERE x = 0", " + 1".repeat(250)), "250"),
        (format!("SELECT {} FROM t WHERE x = 7", nested(120, "ABS(", "x", ")")), "7"),
        (nested(100, "SELECT x FROM (", "SELECT x FROM t WHERE x = 7", ") t"), "7"),
        (format!("SELECT LEN('{}')", "é".repeat(1_000_000)), "1000000"),
        (format!("DECLARE @n int = 0{} SELECT @n", " SET @n += 1".repeat(20_000)), "20000"),
    ];
    with_stack(|| {
        client.sql("CREATE TABLE t (x int)");
        for (text, expected) in cases {
            assert_eq!(client.run(&text).rows(), expected, "{text:.80}");
        }
    });
}

#[test]
fn a_check_lists_every_unsupported_construct() {
    let text = "SELECT * FROM t PIVOT (MAX(a) FOR b IN (c)) p\nDECLARE @x xml\nPRINT 1\nSELECT SOUNDEX('a')\nDBCC CHECKDB";
    let found: Vec<_> = check(text).into_iter().map(|error| (error.line, error.message)).collect();
    let expected = [(1, "PIVOT (line 1, column 17)"), (2, "xml"), (4, "SOUNDEX"), (5, "DBCC")];
    assert_eq!(found.len(), expected.len(), "{found:?}");
    for ((line, message), (expected_line, part)) in found.iter().zip(expected) {
        assert!(*line == expected_line && message.contains(part), "{found:?}");
    }
}
