//! Runtimes, kernels and assertions that the tests share.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::sync::Once;
use std::time::{Duration, Instant};

use tracing::{Metadata, span};
use weftline::prelude::*;
use weftline::sim::{Sent, Simulator};

/// It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn start() -> Result<(Runtime, Queue)> {
    start_with(Runtime::builder())
}

pub fn start_with(builder: RuntimeBuilder) -> Result<(Runtime, Queue)> {
    let runtime = builder.zero_copy(false).build()?;
    let queue = runtime.default_device().new_queue();
    Ok((runtime, queue))
}

#[kernel]
pub fn step(scale: u32, x: &mut u32) {
    *x = *x * scale + 1;
}

#[kernel]
pub fn shift(from: Near<u32, 1>, to: &mut u32) {
    *to = from[[-1]] + 1;
}

#[kernel]
pub fn add_up(x: &u32, total: &mut Sum<u32>) {
    total.add(*x);
}

pub fn counting(len: usize) -> Vec<u32> {
    (0..len as u32).collect()
}

#[track_caller]
pub fn assert_refused<T: Debug>(outcome: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && parts.iter().all(|part| error.to_string().contains(part)), "{error:?}");
}

/// Waits until the simulator has been sent commands that are `enough`, and gives them.
#[track_caller]
pub fn sent_until(simulator: &Simulator, enough: impl Fn(&[Sent]) -> bool) -> Vec<Sent> {
    let (mut log, start) = (Vec::new(), Instant::now());
    while !enough(&log) {
        assert!(start.elapsed() < PATIENCE, "only these were sent: {log:#?}");
        std::thread::yield_now();
        log.extend(simulator.take_log());
    }
    log
}

thread_local!(static LINES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

struct Log;

impl tracing::Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with("weftline::dispatch")
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &tracing::field::Field, value: &dyn Debug| {
            write!(line, "{field}={value:?} ").unwrap()
        });
        LINES.with_borrow_mut(|lines| lines.push(line));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        unreachable!("no span is enabled")
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// With what this thread logs about calls of Rust kernels meanwhile.
pub fn logged<T>(body: impl FnOnce() -> Result<T>) -> Result<(T, Vec<String>)> {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| tracing::subscriber::set_global_default(Log).unwrap());
    LINES.take();
    Ok((body()?, LINES.take()))
}
