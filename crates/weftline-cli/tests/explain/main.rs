//! `weftline explain`, on traces of real runs and on ones that are written out here. The pictures' tests need Graphviz.

mod damage;
mod figures;
mod kinds;
mod names;
mod released;
mod stalls;
mod waste;

use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;
use weftline::sim::Simulator;
use weftline::{Buffer, Event, Kernel, Queue, Runtime, RuntimeBuilder, Writes};

/// A folder with a trace in it.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(trace: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        std::fs::write(folder.path("trace.json"), trace).unwrap();
        folder
    }

    /// The trace of `program` on a simulated device.
    fn of(settings: RuntimeBuilder, program: impl FnOnce(&Runtime, &Queue)) -> Self {
        Self::on(&Simulator::new(1), settings, program)
    }

    fn on(simulator: &Simulator, settings: RuntimeBuilder, program: impl FnOnce(&Runtime, &Queue)) -> Self {
        let folder = Self::new();
        let runtime = settings.simulate(simulator).trace(folder.path("trace.json")).build().unwrap();
        program(&runtime, &runtime.default_device().new_queue());
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn events(&self) -> Vec<Value> {
        serde_json::from_str(&self.read("trace.json")).unwrap()
    }

    fn run(&self, options: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weftline"));
        command.current_dir(&self.0).args(["explain", "trace.json"]).args(options.split_whitespace()).output().unwrap()
    }

    #[track_caller]
    fn explain(&self, options: &str) -> String {
        let Output { status, stdout, stderr } = self.run(options);
        assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    fn refusal(&self, options: &str) -> String {
        let Output { status, stdout, stderr } = self.run(options);
        assert_eq!((status.code(), &*stdout), (Some(1), &[][..]), "{}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stderr).unwrap()
    }
}

/// The lines under a heading of the report.
fn section<'a>(report: &'a str, heading: &str) -> Vec<&'a str> {
    report
        .lines()
        .skip_while(|line| *line != heading)
        .skip(1)
        .take_while(|line| !line.is_empty())
        .map(str::trim)
        .collect()
}

/// Each `*` in `pattern` stands for any text.
fn is_like(line: &str, pattern: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return line == pattern };
    let Some(line) = line.strip_prefix(first) else { return false };
    (0..=line.len()).filter_map(|start| line.get(start..)).any(|tail| is_like(tail, rest))
}

#[track_caller]
fn assert_like(lines: &[&str], patterns: &[&str]) {
    let agree = |lines: &[&str]| lines.iter().zip(patterns).all(|(line, pattern)| is_like(line, pattern));
    assert!(lines.windows(patterns.len()).any(agree), "{patterns:#?} is not in {lines:#?}");
}

/// Launches a kernel that adds 1 to every element.
#[track_caller]
fn bump(queue: &Queue, name: &str, buffer: &Buffer<u32>) -> Event {
    let kernel = Kernel::<Writes<u32>>::new(name).host(|_, x| x.iter_mut().for_each(|x| *x += 1));
    // SAFETY: it has no device code.
    unsafe { queue.launch(&kernel, 1, buffer.read_write(..)) }.unwrap()
}

fn buffer(runtime: &Runtime, name: &str) -> Buffer<u32> {
    runtime.buffer_from(&[1; 4096]).unwrap().named(name)
}
