//! The query functions and `sys.fn_cdc_*`, as a PostgreSQL client calls them.

use rowtide_testkit::Database;

use crate::support::*;

const MIN: &str = "sys.fn_cdc_get_min_lsn('public_t')";

/// Three transactions: an insert, an update and a delete.
fn with_one_row_lived() -> Database {
    let db = captured(T);
    db.sql("INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'b'; DELETE FROM t");
    db.capture();
    db
}

fn lsn_of(operation: u8) -> String {
    format!("(SELECT __$start_lsn FROM cdc.public_t_CT WHERE __$operation = {operation})")
}

fn operations(kind: &str, arguments: &str) -> String {
    format!("SELECT __$operation FROM cdc.fn_cdc_get_{kind}_changes_public_t({arguments})")
}

#[test]
fn all_changes_honour_their_filter_and_both_bounds() {
    let db = with_one_row_lived();
    let rows = |filter| {
        db.line(&format!("SELECT __$operation, __$update_mask, id, v FROM {}", whole_range("all", filter)))
    };
    assert_eq!(rows("all"), r"2|\x03|1|a 4|\x02|1|b 1|\x03|1|b");
    assert_eq!(rows(" All Update Old "), r"2|\x03|1|a 3|\x02|1|a 4|\x02|1|b 1|\x03|1|b");
    let update = lsn_of(4);
    for (from, to, expected) in [
        (update.clone(), update.clone(), "4"),
        (format!("sys.fn_cdc_increment_lsn({update})"), MAX.into(), "1"),
        (MIN.into(), format!("sys.fn_cdc_decrement_lsn({update})"), "2"),
        (format!("sys.fn_cdc_increment_lsn({MAX})"), MAX.into(), ""),
    ] {
        assert_eq!(db.line(&operations("all", &format!("{from}, {to}, 'all'"))), expected);
    }
}

#[test]
fn results_have_sql_servers_columns_in_their_order() {
    let db = captured(T);
    let header =
        |source: &str| db.sql(&format!("\\pset tuples_only off\n\\pset footer off\nSELECT * FROM {source}"));
    assert_eq!(header(&whole_range("all", "all")), "__$start_lsn|__$seqval|__$operation|__$update_mask|id|v");
    assert_eq!(header(&whole_range("net", "all")), "__$start_lsn|__$operation|__$update_mask|id|v");
    assert_eq!(
        header("cdc.public_t_CT"),
        "__$start_lsn|__$end_lsn|__$seqval|__$operation|__$update_mask|id|v|__$command_id"
    );
}

#[test]
fn net_changes_follow_the_truth_table() {
    // Each row: the steps, then the operation, the mask and the operation with merge.
    let table = [
        ("I", r"2|", "5"),
        ("IA", "2|", "5"),
        ("IDI", "2|", "5"),
        ("ID", "", ""),
        ("A", r"4|\x02", "5"),
        ("AB", r"4|\x06", "5"),
        ("ADIB", r"4|\x07", "5"),
        ("ADI", r"4|\x07", "5"),
        ("AD", "1|", "1"),
        ("DI", r"4|\x07", "5"),
        ("DIA", r"4|\x07", "5"),
        ("DID", "1|", "1"),
    ];
    let statement = |id: usize, step: char| match step {
        'I' => format!("INSERT INTO t VALUES ({id}, 0, 0);"),
        'D' => format!("DELETE FROM t WHERE id = {id};"),
        column => format!("UPDATE t SET {column} = {column} + 1 WHERE id = {id};"),
    };
    let cases = || table.iter().enumerate();
    let existing: String =
        cases().filter(|(_, case)| !case.0.starts_with('I')).map(|(id, _)| statement(id, 'I')).collect();
    let db = captured(&format!("CREATE TABLE t (id int PRIMARY KEY, a int, b int); {existing}"));
    db.sql(
        &cases()
            .flat_map(|(id, case)| case.0.chars().map(move |step| statement(id, step)))
            .collect::<String>(),
    );
    db.capture();
    for (id, (steps, masked, merged)) in cases() {
        let net = |filter| {
            db.line(&format!(
                "SELECT __$operation, __$update_mask FROM {} WHERE id = {id}",
                whole_range("net", filter)
            ))
        };
        assert_eq!(net("all with mask"), *masked, "{steps}");
        assert_eq!(net("all"), masked.split('\\').next().unwrap(), "{steps}");
        assert_eq!(net("all with merge").trim_end_matches('|'), *merged, "{steps}");
    }
}

#[test]
fn every_bad_range_is_error_313_with_its_cause() {
    let db = with_one_row_lived();
    let (insert, delete) = (lsn_of(2), lsn_of(1));
    for kind in ["all", "net"] {
        for (arguments, cause) in [
            (format!("NULL, {MAX}, 'all'"), "from_lsn is NULL"),
            (format!("{MIN}, NULL, 'all'"), "to_lsn is NULL"),
            (format!(r"'\x01', {MAX}, 'all'"), "ten bytes"),
            (format!("sys.fn_cdc_decrement_lsn({MIN}), {MAX}, 'all'"), "below the minimum"),
            (format!("sys.fn_cdc_get_min_lsn('unknown'), {MAX}, 'all'"), "below the minimum"),
            (format!("{MIN}, sys.fn_cdc_increment_lsn({MAX}), 'all'"), "above the maximum"),
            (format!("{delete}, {insert}, 'all'"), "above to_lsn"),
            (format!("{MIN}, {MAX}, 'some'"), "no row filter"),
            (format!("{MIN}, {MAX}, NULL"), "no row filter"),
        ] {
            db.try_sql(&operations(kind, &arguments)).fails_with(&["error 313", cause, "HINT"]);
        }
    }
    db.try_sql(&operations("all", &format!("{MIN}, {MAX}, 'all with mask'"))).fails_with(&["error 313"]);
    db.try_sql(&operations("net", &format!("{MIN}, {MAX}, 'all update old'"))).fails_with(&["error 313"]);
}

#[test]
fn a_prepared_query_checks_its_range_each_time() {
    let db = with_one_row_lived();
    let script = format!(
        "SET plan_cache_mode = force_generic_plan; PREPARE poll AS {}; EXECUTE poll({MIN}, {MAX}); EXECUTE poll(NULL, {MAX})",
        operations("all", "$1, $2, 'all'")
    );
    let outcome = db.try_sql(&script);
    outcome.fails_with(&["error 313"]);
    assert_eq!(outcome.stdout, "2\n4\n1\n");
}

#[test]
fn lsns_count_as_ten_byte_numbers() {
    let db = captured(T);
    for (call, expected) in [
        (r"increment_lsn('\x00010000000000ffffff')", r"\x00010000000001000000"),
        (r"decrement_lsn('\x00010000000000000000')", r"\x0000ffffffffffffffff"),
        ("increment_lsn(NULL)", ""),
        ("decrement_lsn(NULL)", ""),
        ("get_min_lsn('unknown')", r"\x00000000000000000000"),
        ("get_min_lsn('Public_T ') = sys.fn_cdc_get_max_lsn()", "t"),
    ] {
        assert_eq!(db.line(&format!("SELECT sys.fn_cdc_{call}")), expected, "{call}");
    }
}

#[test]
fn times_map_to_lsns_and_back() {
    let db = with_one_row_lived();
    let time = format!("sys.fn_cdc_map_lsn_to_time({})", lsn_of(4));
    for (relation, operation) in [
        ("largest less than", 2),
        ("largest less than or equal", 4),
        ("Smallest Greater Than", 1),
        ("smallest greater than or equal", 4),
    ] {
        let query =
            format!("SELECT sys.fn_cdc_map_time_to_lsn('{relation}', {time}) = {}", lsn_of(operation));
        assert_eq!(db.line(&query), "t", "{relation}");
    }
    let unmatched = format!(
        "SELECT sys.fn_cdc_map_time_to_lsn('smallest greater than', now()), sys.fn_cdc_map_time_to_lsn('nearest', now()),
                sys.fn_cdc_map_lsn_to_time(sys.fn_cdc_increment_lsn({MAX})), {time} BETWEEN pg_postmaster_start_time() AND now()"
    );
    assert_eq!(db.line(&unmatched), "|||t");
}

#[test]
fn masks_name_their_columns_across_bytes() {
    let db = captured(
        "CREATE TABLE t (id int PRIMARY KEY, a int, b int, c int, d int, e int, f int, g int, h int)",
    );
    db.sql("INSERT INTO t VALUES (1); UPDATE t SET a = 1, h = 1");
    assert_eq!(db.stored("__$update_mask"), r"2|\x01ff 3|\x0102 4|\x0102");
    for (call, expected) in [
        ("get_column_ordinal('public_t', 'H')", "9"),
        ("get_column_ordinal('public_t', 'z')", ""),
        (r"is_bit_set(9, '\x0102')", "t"),
        (r"is_bit_set(1, '\x0102')", "f"),
        (r"is_bit_set(17, '\x0102')", "f"),
        ("is_bit_set(1, NULL)", ""),
        (r"has_column_changed('public_t', 'a', '\x0102')", "t"),
        (r"has_column_changed('public_t', 'b', '\x0102')", "f"),
        (r"has_column_changed('public_t', 'z', '\x0102')", ""),
    ] {
        assert_eq!(db.line(&format!("SELECT sys.fn_cdc_{call}")), expected, "{call}");
    }
}
