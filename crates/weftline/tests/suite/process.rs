//! For tests that need a process to themselves, and what they measure there.

use std::alloc::{GlobalAlloc, Layout, System};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CHILD: &str = "WEFTLINE_TEST_CHILD";

pub fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// A command that runs the calling test alone, in a process where [`is_child`] is true.
pub fn child() -> Command {
    // The system cannot start a program of another processor by itself.
    let mut words =
        std::env::var_os("WEFTLINE_TEST_EMULATOR").into_iter().chain([std::env::current_exe().unwrap().into()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    let test = std::thread::current().name().expect("the harness names each test's thread").to_owned();
    command.args([&test, "--exact", "--include-ignored", "--nocapture"]).env(CHILD, "1");
    // The CUDA toolkit's OpenCL loader cuts this list short in place, so the child is given it again.
    command.envs(std::env::var_os("WEFTLINE_TEST_ICD_FILENAMES").map(|list| ("OCL_ICD_FILENAMES", list)));
    command
}

/// Runs a command from [`child`], and checks that its one test passed.
#[track_caller]
pub fn passes(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let (out, err) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && out.contains(" 1 passed"), "{}\n{out}\n{err}", output.status);
    output
}

/// Runs the calling test's body with no other test beside it.
#[track_caller]
pub fn alone(body: impl FnOnce() -> weftline::Result<()>) {
    if is_child() {
        body().unwrap();
    } else {
        print!("{}", String::from_utf8_lossy(&passes(&mut child()).stdout));
    }
}

/// Runs a command from [`child`] under callgrind, and counts the instructions in the functions that match a pattern.
pub fn instructions_in(functions: &str, child: &Command) -> usize {
    let (profile, mut valgrind) = (tempfile::NamedTempFile::new().unwrap(), Command::new("valgrind"));
    valgrind.args(["--tool=callgrind", &format!("--toggle-collect={functions}")]);
    valgrind.arg(format!("--callgrind-out-file={}", profile.path().display()));
    valgrind.arg(child.get_program()).args(child.get_args());
    passes(valgrind.envs(child.get_envs().filter_map(|(name, value)| Some((name, value?)))));
    let profile = std::fs::read_to_string(profile).unwrap();
    profile.lines().find_map(|line| line.strip_prefix("totals: ")).expect("a profile has its totals").parse().unwrap()
}

struct Counting;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static ALLOCATED_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        counted(layout, unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        counted(layout, unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(memory, layout) }
    }
}

fn counted(layout: Layout, memory: *mut u8) -> *mut u8 {
    ALLOCATIONS.fetch_add(1, Relaxed);
    ALLOCATED_BYTES.fetch_add(layout.size(), Relaxed);
    LIVE_BYTES.fetch_add(if memory.is_null() { 0 } else { layout.size() }, Relaxed);
    memory
}

/// How often Rust code has allocated, on any thread.
pub fn allocations() -> usize {
    ALLOCATIONS.load(Relaxed)
}

/// How much it has asked for in all.
pub fn allocated_bytes() -> usize {
    ALLOCATED_BYTES.load(Relaxed)
}

/// What Rust code holds on the heap.
pub fn heap_bytes() -> usize {
    LIVE_BYTES.load(Relaxed)
}

#[cfg(target_os = "linux")]
fn status_field(status: &str, name: &str) -> usize {
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

/// All memory that the process has touched, the drivers' too.
pub fn resident_bytes() -> usize {
    cfg_select! {
        // Not a count of pages, which under qemu are the machine's and not of the size that the program is told.
        target_os = "linux" => { status_field(&std::fs::read_to_string("/proc/self/status").unwrap(), "VmRSS:") << 10 }
        _ => { memory_stats::memory_stats().unwrap().physical_mem }
    }
}

/// The status of each thread that the runtime has named as its own.
#[cfg(target_os = "linux")]
pub fn runtime_threads() -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let statuses = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("status")).ok());
    statuses.filter(|status| status.starts_with("Name:\tweftline")).collect()
}

/// How often the runtime's threads have left a core, or `None` while one of them is awake.
#[cfg(target_os = "linux")]
pub fn switches_if_asleep() -> Option<usize> {
    let switches = |status: &String| {
        let both = ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"].map(|name| status_field(status, name));
        status.contains("State:\tS").then_some(both[0] + both[1])
    };
    runtime_threads().iter().map(switches).sum()
}
