//! The programs that judge their own results, in both modes.

use crate::support::{MODES, Program, Run, in_crate, succeed};

/// The size of a buffer in `rig.h`.
const BYTES: usize = 4 << 15;

fn in_mode(file: &str, argument: &str, mode: &str) -> Run {
    let program = Program::as_shine_builds(file, mode);
    succeed(program.command().arg(argument).env("WEFTLINE_SHINE_STATS", "1"))
}

fn in_both_modes(file: &str, argument: &str) -> [Run; 2] {
    MODES.map(|mode| in_mode(file, argument, mode))
}

fn stats(launches: usize, up: usize, down: usize) -> String {
    format!("{launches} launches, {up} bytes up, {down} bytes down")
}

/// Cases that pass, and print nothing.
macro_rules! silent_cases {
    ($file:literal: $($case:ident)*) => {$(
        #[test]
        fn $case() {
            for mode in MODES {
                let run = succeed(Program::as_shine_builds($file, mode).command().arg(stringify!($case)));
                assert!(run.stdout.is_empty() && run.messages().is_empty(), "{mode}: {run:?}");
            }
        }
    )*};
}

silent_cases! { "tests/c/coherence.c":
    device_write_replaces_host_write
    host_write_replaces_device_write
    whole_device_read_after_short_one
    whole_host_read_after_short_one
    partial_device_write_keeps_the_rest
    partial_host_write_keeps_the_rest
    second_device_write_keeps_the_first
    host_write_leaves_a_pending_upload_alone
    random_syncs_match_a_model
}

silent_cases! { "tests/c/harnesses.c":
    one_buffer_as_input_and_output
    buffers_outlive_their_context
    buffers_used_beyond_their_flags
    every_kind_of_argument
    groups_of_1024_items
    sources_in_every_form
    threads_share_a_context
    timing_helpers_link
    contexts_by_name_and_type
}

#[test]
fn temporaries_cost_one_upload_one_launch_and_one_download() {
    let [one_copy, zero_copy] = in_both_modes("tests/c/temporary.c", "1000");
    assert_eq!(one_copy.messages(), [stats(1000, 256_000, 256_000)]);
    assert_eq!(zero_copy.messages(), [stats(1000, 0, 0)]);
    assert_eq!([one_copy.stdout, zero_copy.stdout], ["ok: 0 of 1000 rounds wrong\n"; 2]);
}

#[test]
fn temporaries_are_clean_under_valgrind() {
    for mode in MODES {
        let program = Program::as_shine_builds("tests/c/temporary.c", mode);
        // This fills the caches: under memcheck, compiling takes minutes and LLVM leaks. It too runs under valgrind,
        // which hides AVX-512, as PoCL keeps a kernel for each kind of processor.
        succeed(program.launcher("valgrind").args(["--quiet", "--tool=none"]).arg(program.path()));
        let mut valgrind = program.launcher("valgrind");
        valgrind.args(["--quiet", "--error-exitcode=9", "--fair-sched=yes", "--leak-check=full"]);
        // Hash tables that last as long as the process point into their blocks, and so count as possibly lost.
        valgrind.args(["--show-leak-kinds=definite,indirect", "--errors-for-leak-kinds=definite,indirect"]);
        valgrind.arg(format!("--suppressions={}", in_crate("tests/c/valgrind.supp").display()));
        assert_eq!(succeed(valgrind.arg(program.path()).arg("1000")).stdout, "ok: 0 of 1000 rounds wrong\n");
    }
}

#[test]
fn local_memory_and_two_dimensions() {
    assert_eq!(in_both_modes("tests/c/local2d.c", "").map(|run| run.stdout), ["ok: 0 wrong values\n"; 2]);
}

#[test]
fn the_benchmark_computes_the_right_values() {
    for run in in_both_modes("benches/timing.c", "64") {
        assert!(run.stdout.ends_with("ok: 0 wrong values\n"), "{run:?}");
    }
}

#[test]
fn only_stale_bytes_move() {
    for (case, moved) in [
        ("only_the_device_writes", stats(3, 0, 3 * BYTES)),
        ("only_the_host_writes", stats(3, BYTES, 0)),
        ("sync_alone_uploads", stats(0, BYTES, 0)),
        ("small_uploads_are_done_after_a_wait", stats(0, 20 * 4, 0)),
        ("short_host_reads", stats(2, 0, BYTES + 12)),
    ] {
        assert_eq!(in_mode("tests/c/coherence.c", case, "one_copy").messages(), [moved], "{case}");
    }
}

#[test]
fn an_overrun_is_warned_of_once() {
    for run in in_both_modes("tests/c/harnesses.c", "one_buffer_as_two_inputs_with_an_overrun") {
        let warning = "warning: deviceBufferSync asks for 136 bytes of buffer 1, which has 128";
        assert!(matches!(run.messages()[..], [only, _stats] if only == warning), "{run:?}");
    }
}

#[test]
fn a_kept_pointer_shows_old_values_with_one_copy_and_new_ones_with_zero_copy() {
    let runs = in_both_modes("tests/c/harnesses.c", "pointer_kept_across_a_launch");
    assert_eq!(runs.map(|run| run.stdout), ["1\n", "2\n"]);
}

#[test]
fn statuses_are_reported_by_name() {
    let run = in_mode("tests/c/harnesses.c", "status_codes_have_names", "one_copy");
    assert_eq!(run.messages(), ["100%s seen: CL_INVALID_VALUE", &stats(0, 0, 0)]);
}

#[test]
fn failed_releases_are_only_reported() {
    let run = in_mode("tests/c/harnesses.c", "failed_releases_are_only_reported", "one_copy");
    let (buffer, kernel) = ("buffer release: CL_INVALID_MEM_OBJECT", "kernel release: CL_INVALID_KERNEL");
    assert_eq!(run.messages(), [buffer, kernel, &stats(0, 0, 0), "context release: CL_INVALID_CONTEXT"]);
}

#[test]
fn nothing_waits_for_a_running_kernel() {
    in_both_modes("tests/c/pending.c", "nothing_waits_for_a_running_kernel");
}

#[test]
fn an_upload_that_must_wait_does_not_block() {
    in_mode("tests/c/pending.c", "an_upload_that_must_wait_does_not_block", "one_copy");
}

#[test]
fn waits_and_endings_finish_the_work() {
    for case in ["wait_finished_waits", "destroy_context_waits", "exit_waits"] {
        for run in in_both_modes("tests/c/pending.c", case) {
            assert_eq!(run.messages().last(), Some(&"finished: 1"), "{case}");
        }
    }
}

/// With empty caches, the driver is still compiling the first launch when the program exits.
#[test]
fn a_program_may_exit_while_the_driver_compiles() {
    let program = Program::as_shine_builds("tests/c/generated.c", "zero_copy");
    let mut command = program.command();
    command.env("WEFTLINE_CACHE", "").env("POCL_CACHE_DIR", program.path().with_file_name("pocl"));
    let run = succeed(command.args(["2", "abandon"]).env("WEFTLINE_SHINE_STATS", "1"));
    assert_eq!(run.messages(), [stats(4, 0, 0)]);
}
