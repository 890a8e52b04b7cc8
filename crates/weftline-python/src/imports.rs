//! The memory of other libraries that has a buffer, so that arrays which overlap share one.
//!
//! While nothing borrows an import, it is on loan to its library. A graph that was recorded on it is then refused, and
//! works again once the same memory is borrowed again. Everything here runs with the GIL released.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::pin::pin;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use pyo3::Python;
use weftline::interop::{CudaStream, Loan};
use weftline::{Error, ErrorKind, Queue, Result};

use crate::element::Layout;
use crate::storage::{self, Mode, Storage};
use crate::wait;

/// By address. CUDA gives the host and all its devices one address space, so that tells any two apart.
static IMPORTS: Mutex<Registry> = Mutex::new(Registry { by_start: BTreeMap::new(), sweep_at: 0 });

struct Registry {
    /// Those that are alive and not retired do not overlap.
    by_start: BTreeMap<usize, (usize, Weak<Import>)>,
    /// With this many entries, the dead ones are removed.
    sweep_at: usize,
}

/// What an import must be, for an array to be a part of it.
#[derive(PartialEq, Eq)]
pub struct Kind {
    /// The address of the runtime's instance, which the import's borrowers keep alive.
    pub runtime: usize,
    pub device: String,
    pub layout: Layout,
}

pub struct Import {
    kind: Kind,
    addresses: Range<usize>,
    queue: Queue,
    state: Mutex<State>,
}

struct State {
    borrowers: usize,
    /// To its library, while there is no borrower.
    loan: Option<Loan>,
    /// `None` once it is retired: other memory that overlaps it was imported, or its values were lost.
    storage: Option<Arc<dyn Storage>>,
}

/// A share of an import. The last is dropped under the registry's lock, so that no thread finds the import gone while its
/// buffer still claims the memory. Other handles of its storage must have been dropped by then.
pub struct Share(Option<Arc<Import>>);

impl Deref for Share {
    type Target = Import;

    fn deref(&self) -> &Import {
        self.0.as_ref().expect("only `drop` takes it")
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        Python::try_attach(|py| {
            py.detach(|| {
                let _registry = IMPORTS.lock();
                self.0 = None;
            });
        });
    }
}

/// An array that is to be borrowed.
pub struct Wanted<'a, O> {
    pub kind: Kind,
    pub addresses: Range<usize>,
    /// On the device whose memory it is.
    pub queue: Queue,
    /// What its library has sent here comes first.
    pub stream: Option<CudaStream>,
    pub owner: O,
    pub name: Option<&'a str>,
}

/// Gives the import that holds the array, its storage, and the index of the array's first element in that.
///
/// # Safety
/// As for [`Queue::import`].
pub unsafe fn borrow(wanted: Wanted<'_, impl Send + Sync + 'static>) -> Result<(Share, Arc<dyn Storage>, usize)> {
    let Wanted { kind, addresses, queue, stream, owner, name } = wanted;
    let mut registry = IMPORTS.lock();
    let before_end = registry.by_start.range(..addresses.end).rev().filter(|_| !addresses.is_empty());
    let overlapping: Vec<_> = before_end
        .take_while(|(_, (end, _))| *end > addresses.start)
        .map(|(start, (_, import))| (*start, import.upgrade()))
        .collect();

    for import in overlapping.iter().filter_map(|(_, import)| import.as_ref()) {
        let offset = addresses.start.checked_sub(import.addresses.start);
        let is_part = |offset: &usize| {
            import.kind == kind && addresses.end <= import.addresses.end && offset.is_multiple_of(kind.layout.size)
        };
        if let Some(offset) = offset.filter(is_part)
            && let Some(storage) = import.borrow_again(stream)?
        {
            return Ok((Share(Some(import.clone())), storage, offset / kind.layout.size));
        }
        if import.state.lock().borrowers > 0 {
            let advice = "borrow the whole array first, in one dtype and one runtime, and take parts of that";
            return Err(Error::custom(
                ErrorKind::Aliased,
                format!("the array overlaps one that is borrowed; {advice}"),
            ));
        }
    }
    for (start, import) in overlapping {
        import.inspect(|import| import.retire());
        registry.by_start.remove(&start);
    }

    // SAFETY: the caller's promise.
    let storage =
        unsafe { storage::import(&queue, kind.layout.unit, addresses.clone(), stream.as_slice(), owner, name) }?;
    let state = Mutex::new(State { borrowers: 1, loan: None, storage: Some(storage.clone()) });
    let import = Arc::new(Import { kind, addresses: addresses.clone(), queue, state });
    if registry.by_start.len() >= registry.sweep_at {
        registry.by_start.retain(|_, (_, import)| import.strong_count() > 0);
        registry.sweep_at = 2 * registry.by_start.len() + 1;
    }
    if !addresses.is_empty() {
        registry.by_start.insert(addresses.start, (addresses.end, Arc::downgrade(&import)));
    }
    Ok((Share(Some(import)), storage, 0))
}

impl Import {
    /// `None` if it is retired.
    fn borrow_again(&self, stream: Option<CudaStream>) -> Result<Option<Arc<dyn Storage>>> {
        let mut state = self.state.lock();
        let Some(storage) = state.storage.clone() else { return Ok(None) };
        match state.loan.take() {
            Some(loan) => loan.end_after(stream.as_slice())?,
            None if stream.is_some() => self.lend(&*storage)?.end_after(stream.as_slice())?,
            None => {}
        }
        state.borrowers += 1;
        Ok(Some(storage))
    }

    /// Ends one borrow, unless it is refused. If that was the last, the import goes on loan to its library.
    pub fn release(&self) -> Result<()> {
        let mut state = self.state.lock();
        if let (1, Some(storage)) = (state.borrowers, &state.storage) {
            state.loan = Some(self.lend(&**storage)?);
        }
        state.borrowers -= 1;
        Ok(())
    }

    /// If it is on loan, waits until the host, or else `stream`, may use it. Another thread may borrow it meanwhile.
    pub fn hand_over(&self, stream: Option<CudaStream>) -> Result<()> {
        let watched = self.state.lock().loan.as_ref().map(|loan| (loan.ready().clone(), loan.sent()));
        let Some((ready, sent)) = watched else { return Ok(()) };
        if let Some(stream) = stream {
            let (mut sent, is_sent) = (pin!(sent), || self.state.lock().loan.as_ref().is_some_and(Loan::is_sent));
            wait::until(|| is_sent() || ready.is_done(), |context| sent.as_mut().poll(context))?;
            if let Some(loan) = self.state.lock().loan.as_ref().filter(|loan| loan.is_sent()) {
                return loan.wait_on(stream).map(drop);
            }
        }
        wait::for_end(&ready).and_then(|()| ready.wait())
    }

    /// Lets the next borrower of this memory start afresh, unless it has one.
    pub fn retire(&self) {
        let mut state = self.state.lock();
        if state.borrowers == 0 {
            (state.loan, state.storage) = (None, None);
        }
    }

    fn lend(&self, storage: &dyn Storage) -> Result<Loan> {
        self.queue.lend(storage.declare(0..storage.len(), Mode::ReadWrite))
    }
}
