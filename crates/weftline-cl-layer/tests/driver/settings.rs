//! The environment variables, each tried in a process of its own.

use std::{env, process};

use crate::support::*;

/// Runs one test of this program, and returns whether it passed and what the layer printed.
fn run(test: &str, variables: &[(&str, &str)]) -> (bool, Vec<String>) {
    let mut child = process::Command::new(env::current_exe().unwrap());
    child.args([test, "--exact"]).env_remove("WEFTLINE_CL_LAYER_LOG").env_remove("WEFTLINE_CL_LAYER_MODE");
    let output = child.envs(variables.iter().copied()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"));
    (output.status.success(), String::from_utf8_lossy(&output.stderr).lines().map(str::to_owned).collect())
}

const REFUSAL: &str = "settings::a_fill_past_the_end_is_refused";
const LOG: (&str, &str) = ("WEFTLINE_CL_LAYER_LOG", "1");

#[test]
fn a_fill_past_the_end_is_refused() {
    let rig = Rig::new();
    assert_eq!(rig.verdict(&fill(rig.zeros(4), &[0], 1, 8, 12)), CL_INVALID_VALUE);
}

#[test]
fn the_layer_explains_a_refusal_only_when_asked() {
    assert_eq!(run(REFUSAL, &[]), (true, vec![]));
    assert_eq!(run(REFUSAL, &[(LOG.0, "0")]), (true, vec![]));
    let sentence = "weftline-cl-layer: clCommandFillBufferKHR returns -30 because \
        12 bytes from offset 8 pass the end of the destination, which has 16.";
    assert_eq!(run(REFUSAL, &[LOG]), (true, vec![sentence.to_owned()]));
}

#[test]
fn an_unknown_mode_is_reported() {
    let (_, lines) = run(REFUSAL, &[LOG, ("WEFTLINE_CL_LAYER_MODE", "of\nf")]);
    assert!(lines[0].contains(r#"is "of\nf", not auto, always or never"#), "{lines:?}");
}
