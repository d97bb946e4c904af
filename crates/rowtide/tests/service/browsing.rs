//! Reading changes from the newest back.

use rowtide::capture::read::{self, AllFilter, Window};
use rowtide_testkit::{Database, on_both_engines};

use crate::*;

on_both_engines!(pages_of_any_size_are_all_changes_backwards, a_search_for_a_key_goes_on_past_its_reach);

fn pages_of_any_size_are_all_changes_backwards(db: &Database) {
    shop(db);
    let mut random = fastrand::Rng::with_seed(7);
    let mut write = |step: usize| match (random.u8(..4), random.u8(..6)) {
        (0, id) => format!("DELETE FROM orders WHERE id = {id};"),
        (1, id) => format!("UPDATE orders SET status = 's{step}' WHERE id >= {id};"),
        (2, id) => format!("UPDATE orders SET id = {} WHERE id = {id};", 100 + step),
        (_, id) => format!("INSERT INTO orders VALUES ({id}, 'new') ON CONFLICT DO NOTHING;"),
    };
    for round in 0..4 {
        db.sql(&(0..20).map(|step| write(round * 20 + step)).collect::<String>());
        db.rowtide(&["capture", "--once"]).ok();
    }
    let connection = &mut db.connect();
    for key in [None, Some(vec!["3".to_owned()])] {
        let selections = read::select(connection, &Window { key, ..Window::default() }).unwrap().selections;
        let mut expected = Vec::new();
        read::all_changes(connection, &selections, AllFilter::AllUpdateOld, |_, change| {
            expected.insert(0, change);
            Ok(())
        })
        .unwrap();
        assert!(expected.len() > 3);
        for size in [1, 2, 3, 10, 1000] {
            let (mut seen, mut bookmark) = (Vec::new(), None);
            loop {
                let start = seen.len();
                bookmark = read::newest_first(connection, &selections[0], bookmark, size, |change| {
                    seen.push(change)
                })
                .unwrap();
                assert!(seen.len() - start <= size + 2);
                if bookmark.is_none() {
                    break;
                }
                assert_ne!(seen.last().unwrap().operation, rowtide::Operation::AfterUpdate);
            }
            assert_eq!(seen, expected, "in pages of {size}");
        }
    }
}

fn a_search_for_a_key_goes_on_past_its_reach(db: &Database) {
    shop(db);
    db.sql(&format!(
        "INSERT INTO orders SELECT value, 'new' FROM generate_series(1, 201000) {}",
        db.engine().pick("AS g (value)", "")
    ));
    db.rowtide(&["capture", "--once"]).ok();
    let served = Served::start(db);
    let first = served.page("changes?key=5");
    assert!(first.contains("None among the changes searched so far"), "{first}");
    let link = first.split_once(r##"class="more" href="#"##).unwrap().1.split('"').next().unwrap();
    let second = served.page(&link.replace("&amp;", "&"));
    assert!(second.contains(r#"<b class="key">5</b>"#) && !second.contains("Older changes"), "{second}");
}
