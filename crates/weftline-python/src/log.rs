//! Passes weftline's warnings to Python's `logging`. They arise on any thread, even under a lock, so they are kept until
//! the next call returns.

use std::fmt::{Debug, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::callback;

static MESSAGES: Mutex<Vec<(Level, String)>> = Mutex::new(Vec::new());
static HAS_MESSAGES: AtomicBool = AtomicBool::new(false);

struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::WARN
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::WARN)
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            _ = if field.name() == "message" { write!(text, "{value:?}") } else { write!(text, " {field}={value:?}") };
        });
        MESSAGES.lock().push((*event.metadata().level(), text));
        HAS_MESSAGES.store(true, Relaxed);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// This library has its own copy of `tracing`, so the only subscriber that can be there already is this one.
pub fn install() {
    _ = tracing::subscriber::set_global_default(Collector);
}

#[inline]
pub fn flush(py: Python<'_>) {
    if !HAS_MESSAGES.load(Relaxed) {
        return;
    }
    HAS_MESSAGES.store(false, Relaxed);
    let messages = std::mem::take(&mut *MESSAGES.lock());
    for (level, text) in messages {
        let logged = py.import("logging").and_then(|logging| {
            let method = if level == Level::ERROR { "error" } else { "warning" };
            callback::method(&callback::method(&logging, "getLogger", ("weftline",))?, method, ("%s", &text))
        });
        // Late in the interpreter's exit, `logging` is gone.
        logged.map_or_else(|_| eprintln!("weftline: {text}"), drop);
    }
}
