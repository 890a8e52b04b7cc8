//! The planner's refusals, in the user's terms.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::foreign::describe_loan;
use super::{BufferCore, Engine, Stop};
use crate::error::{Error, ErrorKind};
use crate::plan::Refusal;

impl Engine {
    #[cold]
    pub(super) fn explain<'a>(&self, refusal: Refusal, buffers: impl IntoIterator<Item = &'a Arc<BufferCore>>) -> Stop {
        match refusal {
            Refusal::Needs(needs) => Stop::Needs(needs),
            Refusal::Probe(probe) => Stop::Probe(probe),
            Refusal::HostWriteAlive { buffer, taken } => {
                let name = buffers.into_iter().find(|core| core.id == buffer).map(|core| core.to_string());
                let (name, file, line) = (name.unwrap_or_default(), taken.file(), taken.line());
                Stop::Error(Error::new(
                    ErrorKind::HostWriteAlive,
                    format!("{name} is under the host write taken at {file}:{line}"),
                ))
            }
            Refusal::OnLoan { buffer, lent } => {
                let message = buffers.into_iter().find(|core| core.id == buffer).map(|core| describe_loan(core, &lent));
                Stop::Error(Error::new(ErrorKind::OnLoan, message.unwrap_or_default()))
            }
            Refusal::TooLarge { memory, bytes, limit } => {
                let mut seen = FxHashSet::default();
                let names: Vec<_> = buffers
                    .into_iter()
                    .filter(|core| seen.insert(core.id))
                    .take(8)
                    .map(|core| core.to_string())
                    .collect();
                let (needed, device) = (Size(bytes), &self.devices[memory.index()].selector);
                let message = format!(
                    "needs {needed} of {} at once, but the limit on {device} is {}",
                    names.join(", "),
                    Size(limit)
                );
                Stop::Error(Error::new(ErrorKind::OutOfMemory, message))
            }
        }
    }
}

/// A number of bytes, both rounded and exact.
pub(crate) struct Size(pub usize);

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) => {
                write!(
                    f,
                    "{} {unit} ({} bytes)",
                    (self.0 as f64 / (1u64 << shift) as f64 * 10.0).round() / 10.0,
                    self.0
                )
            }
            None => write!(f, "{}", crate::wording::Count(self.0, "byte")),
        }
    }
}
