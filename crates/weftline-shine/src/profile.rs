//! Kernel times for Shine's autotuner, which parses all of stdout as one XML document and takes each `start` and `end`
//! for one launch. So a process prints one document, at exit, and no transfer appears in it.

use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use weftline::Event;

use crate::fault::{Fault, Result};

const ACTION: &str = "could not print the kernel times";

struct Launch {
    kernel: Arc<str>,
    queued: Instant,
    event: Event,
}

static IS_WANTED: AtomicBool = AtomicBool::new(false);
static LAUNCHES: Mutex<Vec<Launch>> = Mutex::new(Vec::new());

/// Has the document printed, even if nothing is launched.
pub fn start() {
    IS_WANTED.store(true, Relaxed);
}

pub fn note_launch(kernel: &Arc<str>, queued: Instant, event: Event) {
    LAUNCHES.lock().push(Launch { kernel: kernel.clone(), queued, event });
}

pub fn print() -> Result {
    if !IS_WANTED.load(Relaxed) {
        return Ok(());
    }
    let document = document(&std::mem::take(&mut *LAUNCHES.lock()))?;
    let mut stdout = std::io::stdout().lock();
    // SAFETY: a null stream means all of them. What the program printed belongs before the document, not inside it.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    stdout
        .write_all(document.as_bytes())
        .and_then(|()| stdout.flush())
        .map_err(|error| Fault::new(ACTION).because(error))
}

/// Times are nanoseconds since the first launch was asked for.
fn document(launches: &[Launch]) -> Result<String> {
    let mut text = String::from("<trace>\n");
    for Launch { kernel, queued, event } in launches {
        // An empty grid never runs.
        let Some(ran) = event.times().map_err(|error| Fault::of(ACTION, &error))? else { continue };
        let since_first = |time: Instant| time.saturating_duration_since(launches[0].queued).as_nanos();
        let (queued, start) = (since_first(*queued), since_first(ran.start));
        let end = start + (ran.end - ran.start).as_nanos();
        // The name is one that the compiler took for an identifier, so it holds nothing that XML would have escaped.
        let _ = writeln!(
            text,
            r#"  <kernel_instance name="{kernel}"><event queued="{queued}" submit="{queued}" start="{start}" end="{end}"/></kernel_instance>"#
        );
    }
    Ok(text + "</trace>\n")
}
