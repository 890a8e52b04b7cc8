//! The kernel times, read as Shine's autotuner reads them.

use crate::support::{MODES, Program, in_crate, succeed};

/// Each launch's kernel, start and end.
fn launches(program: &Program, arguments: &[&str]) -> Vec<(String, u64, u64)> {
    let run = succeed(program.launcher(in_crate("runtime/clap_wrapper.sh")).arg(program.path()).args(arguments));
    assert!(!run.stdout.lines().next().unwrap().ends_with("/>"), "the autotuner would drop the first line");
    let document = roxmltree::Document::parse(&run.stdout).unwrap();
    assert!(document.root_element().has_tag_name("trace"));
    let timed = document.descendants().filter(|node| node.has_attribute("start") || node.has_attribute("end"));
    let launch = |event: roxmltree::Node<'_, '_>| {
        let instance = event.parent().unwrap();
        assert!(event.has_tag_name("event") && instance.has_tag_name("kernel_instance"));
        let times = ["queued", "submit", "start", "end"].map(|name| event.attribute(name).unwrap().parse().unwrap());
        assert!(times.is_sorted() && times[2] < times[3], "{times:?}");
        (instance.attribute("name").unwrap().to_owned(), times[2], times[3])
    };
    timed.map(launch).collect()
}

#[test]
fn each_launch_and_no_transfer_has_one_event_however_the_program_ends() {
    for mode in MODES {
        let program = Program::as_shine_builds("tests/c/generated.c", mode);
        for arguments in [&["3"][..], &["3", "check"], &["3", "abandon"]] {
            let kernels: Vec<_> = launches(&program, arguments).into_iter().map(|(kernel, ..)| kernel).collect();
            assert_eq!(kernels, ["k0", "k1"].repeat(3), "{mode} {arguments:?}");
        }
        assert_eq!(launches(&program, &["0"]), []);
    }
}

#[test]
fn several_contexts_make_one_document() {
    let program = Program::as_shine_builds("tests/c/harnesses.c", "one_copy");
    assert_eq!(launches(&program, &["contexts_by_name_and_type"]).len(), 100);
}

#[test]
fn nothing_is_printed_unless_asked_for() {
    let program = Program::as_shine_builds("tests/c/generated.c", "zero_copy");
    assert_eq!(succeed(program.command().arg("3")).stdout, "");
    assert_eq!(succeed(program.command().arg("3").env("WEFTLINE_SHINE_PROFILE", "0")).stdout, "");
}
