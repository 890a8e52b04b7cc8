//! `println!`, whose text is never taken for code or for a format.

use std::process::Command;

use weftline::prelude::*;

const CHILD: &str = "WEFTLINE_TEST_PRINTS";

#[kernel]
fn speak(small: i8, large: u64, real: f32, double: f64) {
    println!("<100% %d %s %n \"quoted\" \\n \\ ??/ */ // {{braces}} größe\t1>");
    println!("<{} {large} {small:x} {:x} {0:?}>", small, large);
    print!("<{real} {real:.2} ");
    println!("{double:.3} {}>", i64::MIN);
}

#[test]
fn text_and_numbers_are_printed_as_rust_prints_them() -> Result<()> {
    // A driver writes to the process's own output.
    if std::env::var_os(CHILD).is_some() {
        return crate::support::start().1.run(speak(-2, u64::MAX, 1.5, -0.126_4).over([1]))?.wait();
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["printing::text", "--nocapture"]).env(CHILD, "1");
    child.envs(std::env::var_os("WEFTLINE_TEST_ICD_FILENAMES").map(|list| ("OCL_ICD_FILENAMES", list)));
    let output = child.output().unwrap();
    let expected = "<100% %d %s %n \"quoted\" \\n \\ ??/ */ // {braces} größe\t1>\n\
                    <-2 18446744073709551615 fe ffffffffffffffff -2>\n\
                    <1.5 1.50 -0.126 -9223372036854775808>\n";
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains(expected), "{output:?}");
    Ok(())
}
