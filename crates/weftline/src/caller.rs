//! The place in the user's program that made a call, whether that is Rust or another language.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt;
use std::panic::Location;
use std::ptr::{self, NonNull};

use parking_lot::Mutex;

/// A file and line of a program in another language. A binding [enters](Self::enter) it around its calls, so that errors
/// and traces name the user's line and not the binding's.
///
/// ```
/// # use weftline::{Runtime, interop::CallSite};
/// # let runtime = Runtime::new()?;
/// let error = CallSite::new("solver.py", 12).enter(|| runtime.device("abacus")).unwrap_err();
/// assert!(error.to_string().ends_with("(at solver.py:12)"));
/// # Ok::<(), weftline::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CallSite(&'static Site);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Site {
    file: Box<str>,
    line: u32,
}

thread_local!(static ENTERED: Cell<Option<CallSite>> = const { Cell::new(None) });

impl CallSite {
    /// Each distinct site is kept until the process ends. Making one takes a lock, so a binding should cache them.
    pub fn new(file: &str, line: u32) -> Self {
        static SITES: Mutex<BTreeSet<&'static Site>> = Mutex::new(BTreeSet::new());
        let (site, mut sites) = (Site { file: file.into(), line }, SITES.lock());
        let site = sites.get(&site).copied().unwrap_or_else(|| Box::leak(Box::new(site)));
        sites.insert(site);
        Self(site)
    }

    /// Attributes to this site every call that `body` makes on this thread. Sites may nest; the innermost counts.
    #[inline]
    pub fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        struct Restore(Option<CallSite>);
        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                ENTERED.set(self.0);
            }
        }

        let _restore = Restore(ENTERED.replace(Some(self)));
        body()
    }
}

/// A `&'static Location`, or a `&'static Site` with its lowest bit set. Every operation has one, so it is a single word.
#[derive(Clone, Copy)]
pub(crate) struct Caller(NonNull<()>);

const IS_SITE: usize = 1;
const _: () = assert!(align_of::<Location<'_>>() > IS_SITE && align_of::<Site>() > IS_SITE);

// SAFETY: it stands for a shared reference to data that never changes.
unsafe impl Send for Caller {}
// SAFETY: as above.
unsafe impl Sync for Caller {}

impl Caller {
    /// The site that this thread has entered, or else the Rust caller.
    #[track_caller]
    #[inline]
    pub fn here() -> Self {
        Self(match ENTERED.get() {
            Some(site) => NonNull::from(site.0).map_addr(|address| address | IS_SITE).cast(),
            None => NonNull::from(Location::caller()).cast(),
        })
    }

    pub fn file(self) -> &'static str {
        self.file_and_line().0
    }

    pub fn line(self) -> u32 {
        self.file_and_line().1
    }

    fn file_and_line(self) -> (&'static str, u32) {
        let untagged = self.0.as_ptr().map_addr(|address| address & !IS_SITE);
        if ptr::eq(untagged, self.0.as_ptr()) {
            // SAFETY: `here` made it from a static reference of this type, as the bit says.
            let location = unsafe { &*untagged.cast::<Location<'static>>() };
            (location.file(), location.line())
        } else {
            // SAFETY: as above.
            let site = unsafe { &*untagged.cast::<Site>() };
            (&site.file, site.line)
        }
    }
}

impl PartialEq for Caller {
    fn eq(&self, other: &Self) -> bool {
        self.file_and_line() == other.file_and_line()
    }
}

impl Eq for Caller {}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file(), self.line())
    }
}
