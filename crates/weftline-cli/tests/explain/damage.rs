//! Files that are not whole traces.

use serde_json::{Value, json};
use weftline::Runtime;

use super::figures::{events, text};
use super::{Folder, assert_like, buffer, bump, section};

#[track_caller]
fn assert_refused(contents: impl AsRef<[u8]>, reason: &str) {
    let message = Folder::with(contents).refusal("");
    assert!(message.starts_with("error: cannot explain \"trace.json\": ") && message.contains(reason), "{message}");
}

fn changed(event: usize, pointer: &str, value: Value) -> String {
    let mut events = events();
    *events[event].pointer_mut(pointer).unwrap() = value;
    text(&events)
}

#[test]
fn other_files_are_not_taken_for_traces() {
    assert!(Folder::new().refusal("").contains("No such file"));
    let deep = "[".repeat(100_000);
    for contents in ["", "hello", "{}", "[]", "[1]", r#"[{"ph":"X","name":"x","pid":1}]"#, &deep] {
        assert_refused(contents, "it is not a weftline trace");
    }
    assert_refused([0xff; 64], "it is not a weftline trace");
    assert_refused(
        changed(0, "/args/format", json!(2)),
        "it has format 2, and this version of weftline reads format 1",
    );
}

#[test]
fn damage_is_named_with_its_place() {
    assert_refused(changed(7, "/dur", json!(-1)), "it is damaged: event 8: a time is negative or absurdly large");
    assert_refused(changed(7, "/ts", json!(1e300)), "absurdly large");
    assert_refused(changed(7, "/ts", json!(null)), "missing field `ts`");
    assert_refused(changed(7, "/tid", json!(5)), "track 5, which was not named");
    assert_refused(changed(7, "/cat", json!("\u{1b}[2J")), "unknown variant `\\u{1b}[2J`");
    assert_refused(changed(7, "/args/id", json!(3)), "two operations have the id 3");
    assert_refused(changed(7, "/args/after", json!([4])), "operation 2 follows a later one");
    assert_refused(changed(7, "/args/uses/0/bytes", json!([9, 3])), "the range 9..3 is reversed");
    assert_refused(changed(7, "/args/uses/0/element", json!(0)), "it is damaged");
    assert_refused(text(&events()) + "]", "trailing characters");
}

#[test]
fn a_cut_file_is_refused_unless_a_part_is_asked_for() {
    let whole = text(&events());
    let cut = &whole[..whole.find("download\",\"dur").unwrap()];
    assert_refused(cut, "it is cut short at line 12; --partial explains it up to there");
    let report = Folder::with(cut).explain("--partial");
    assert_like(&Vec::from_iter(report.lines()), &["2 commands and 2 transfers in 18 ms, *", "The file is cut short*"]);
}

#[test]
fn the_trace_of_a_running_program_says_so() {
    let folder = Folder::new();
    let _runtime = Runtime::builder().default_device("host").trace(folder.path("trace.json")).build().unwrap();
    assert!(folder.explain("--svg t.svg --dot t.dot").contains("The program is still running, or was killed."));
}

#[test]
fn failures_and_what_they_skipped_are_reported() {
    let report = Folder::of(Runtime::builder(), |runtime, queue| {
        let x = buffer(runtime, "x");
        queue.host_task(x.read_write(..), |_| Err("no luck")).unwrap();
        assert!(bump(queue, "next", &x).wait().is_err());
    })
    .explain("");
    assert!(report.contains("Skipped after a failure: 2\n"), "{report}");
    assert_like(&section(&report, "Failures"), &["`host_task` failed: no luck (at *)"]);
}

#[test]
fn no_number_in_any_field_makes_it_panic_or_hang() {
    fn numbers(value: &Value, pointer: &str, found: &mut Vec<String>) {
        match value {
            Value::Number(_) => found.push(pointer.into()),
            Value::Array(items) => (0..items.len()).for_each(|i| numbers(&items[i], &format!("{pointer}/{i}"), found)),
            Value::Object(fields) => {
                fields.iter().for_each(|(key, item)| numbers(item, &format!("{pointer}/{key}"), found))
            }
            _ => {}
        }
    }
    for event in [9, 10, 12] {
        let mut pointers = Vec::new();
        numbers(&events()[event], "", &mut pointers);
        for (pointer, number) in pointers.iter().flat_map(|pointer| [0, 1 << 46, u64::MAX].map(|n| (pointer, n))) {
            let output = Folder::with(changed(event, pointer, json!(number))).run("--svg t.svg --dot t.dot");
            assert!(matches!(output.status.code(), Some(0 | 1)), "{event}{pointer} = {number}: {output:?}");
        }
    }
}
