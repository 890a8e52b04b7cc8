//! Names stay text in the trace, on the terminal and in each picture.

use std::process::Command;

use weftline::Runtime;

use super::{Folder, buffer, bump};

const HOSTILE: &str = "\"];evil[\\N</text><script>&lt;]]>é\n\u{1b}[2J\0\u{202e}\u{ffff}\\";
const SHOWN: &str = r#""];evil[\N</text><script>&lt;]]>é\n\u{1b}[2J\0\u{202e}\u{ffff}\"#;

/// The contents of an SVG's texts and titles. It must have no element but those that draw.
fn texts(svg: &str) -> Vec<String> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let svg = roxmltree::Document::parse_with_options(svg, options).unwrap();
    for element in svg.descendants().filter(roxmltree::Node::is_element).map(|node| node.tag_name().name()) {
        assert!(["svg", "g", "rect", "path", "polygon", "text", "title"].contains(&element), "{element}");
    }
    svg.descendants().filter(roxmltree::Node::is_text).filter_map(|node| node.text().map(String::from)).collect()
}

fn rendered(folder: &Folder, dot: &str) -> Vec<String> {
    let output = Command::new("dot").arg("-Tsvg").arg(folder.path(dot)).output().expect("Graphviz is installed");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let texts = texts(&String::from_utf8(output.stdout).unwrap());
    assert!(!texts.iter().any(|text| text == "evil"));
    texts
}

#[track_caller]
fn assert_shown(texts: &[String], wanted: &str) {
    assert!(texts.iter().any(|text| text.contains(wanted)), "{wanted} is not in {texts:#?}");
}

#[test]
fn hostile_names_of_kernels_buffers_threads_and_failures() {
    let folder = Folder::of(Runtime::builder(), |runtime, queue| {
        let (x, long) = (buffer(runtime, &format!("b{HOSTILE}")), buffer(runtime, &"\"".repeat(100_000)));
        let thread = std::thread::Builder::new().name(HOSTILE.replace('\0', ""));
        std::thread::scope(|scope| {
            let work = || bump(queue, &format!("k{HOSTILE}"), &x).wait();
            thread.spawn_scoped(scope, work).unwrap().join().unwrap().unwrap();
        });
        queue.host_task(long.read(..), |_| Err(format!("f{HOSTILE}"))).unwrap();
    });

    let events = folder.events();
    let kernel = events.iter().find(|event| event["cat"] == "kernel").unwrap();
    assert_eq!(kernel["name"], format!("k{HOSTILE}"));
    assert_eq!(kernel["args"]["uses"][0]["buffer"], format!("b{HOSTILE}"));
    assert!(events.iter().any(|event| event["args"]["name"] == HOSTILE.replace('\0', "")));

    let report = folder.explain("--top 100 --svg t.svg --dot t.dot");
    assert!(!report.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'), "{report:?}");
    assert!(report.contains(r#"failed: f"];evil["#) && report.contains(r"\n\u{1b}[2J"), "{report}");
    for texts in [texts(&folder.read("t.svg")), rendered(&folder, "t.dot")] {
        assert_shown(&texts, &format!("k{SHOWN}"));
        assert_shown(&texts, &format!("b{SHOWN}[0..4096]"));
    }
}

#[test]
fn hostile_names_in_a_graph_that_draws_itself() {
    let mut dot = String::new();
    let folder = Folder::of(Runtime::builder(), |runtime, queue| {
        let (x, long) = (buffer(runtime, &format!("b{HOSTILE}")), buffer(runtime, &"\"".repeat(100_000)));
        let graph = queue.record(|queue| {
            bump(queue, &format!("k{HOSTILE}"), &x);
            queue.copy(x.read(..), long.discard_write(..)).map(drop)
        });
        dot = graph.unwrap().to_dot();
    });
    std::fs::write(folder.path("graph.dot"), dot).unwrap();
    let texts = rendered(&folder, "graph.dot");
    assert_shown(&texts, &format!("k{SHOWN} on sim:0"));
    assert_shown(&texts, &format!("updates 0..4096 of buffer `b{SHOWN}`"));
}
