//! Prints the program that was running when a check failed or a call hung.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use weftline::ErrorKind;

use crate::program::Step;
use crate::stage::{Setting, Stage};

const HANG_LIMIT: Duration = Duration::from_secs(60);

struct Case {
    seed: u64,
    setting: Setting,
    note: String,
    program: Arc<[Step]>,
}

#[derive(Default)]
struct Running {
    case: Mutex<Option<Case>>,
    position: AtomicUsize,
    started: AtomicUsize,
}

pub struct Watch<'a> {
    running: Arc<Running>,
    on_failure: Box<dyn Fn() + 'a>,
    _keeps_watching: mpsc::Sender<()>,
}

impl<'a> Watch<'a> {
    pub fn start(on_failure: impl Fn() + 'a) -> Self {
        let (running, (sender, ended)) = (Arc::<Running>::default(), mpsc::channel());
        let watched = running.clone();
        std::thread::spawn(move || {
            let mut last = None;
            while ended.recv_timeout(HANG_LIMIT) == Err(mpsc::RecvTimeoutError::Timeout) {
                let now = Some([&watched.started, &watched.position].map(|count| count.load(Ordering::Relaxed)));
                if std::mem::replace(&mut last, now) == now {
                    // The test harness would keep what `eprintln!` prints until the test ends.
                    let _ = writeln!(std::io::stderr(), "a call hangs in {}", watched.describe());
                    std::process::abort();
                }
            }
        });
        Self { running, on_failure: Box::new(on_failure), _keeps_watching: sender }
    }

    /// Makes the program of this seed and checks it. `note` goes into the report of a failure.
    pub fn check(&self, stage: &Stage, seed: u64, fault: Option<ErrorKind>, note: String) {
        let program: Arc<[Step]> = crate::generate::generate(seed, &stage.setting).into();
        *self.running.case.lock().unwrap() =
            Some(Case { seed, setting: stage.setting.clone(), note, program: program.clone() });
        self.running.started.fetch_add(1, Ordering::Relaxed);
        crate::check::check(stage, seed, &program, fault, &self.running.position);
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            (self.on_failure)();
            eprintln!("in {}", self.running.describe());
        }
    }
}

impl Running {
    fn describe(&self) -> String {
        let Some(Case { seed, setting, note, program }) = &*self.case.lock().unwrap() else { return "set-up".into() };
        let position = self.position.load(Ordering::Relaxed);
        let steps = program.iter().take(position + 1).enumerate().map(|(index, step)| format!("{index:4} {step:?}\n"));
        let place = if position < program.len() { "the last step shown" } else { "the checks after its last step" };
        format!("program {seed}{note}, at {place}; {setting:?}\n{}", steps.collect::<String>())
    }
}
