//! Building code for a device, and keeping what was built so that the same code is not built twice.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::Engine;
use crate::backend::{Code, Format, Function, Source, host};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Label;
use crate::trace::Reason;

/// Compiled kernels stay loaded after their last handle is gone, until there are this many.
const LOADED_KERNELS: usize = 256;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// Real drivers live as long as the process.
    driver: usize,
    folder: Option<PathBuf>,
    name: Arc<str>,
    code: (Format, Vec<u8>),
    options: Arc<[String]>,
}

type Slot = Arc<Mutex<Option<Arc<Function>>>>;

impl Engine {
    /// A function of the caller's own, built through the kernel cache. `Code::Rust` gives one for the host or a
    /// simulated device. An error names the kernel, the device and the caller's line.
    pub fn build_function(&self, device: usize, source: &Source, label: Label) -> Result<Function> {
        let (info, start) = (&self.devices[device], std::time::Instant::now());
        let _waiting = self.exec.trace_wait(label, Reason::Build { device: device as u16 });
        let built = match (&info.driver, &source.code) {
            (Some(driver), _) => driver.build(source, &self.cache),
            (None, Code::Rust(body)) => Ok(host::function(body.clone())),
            (None, _) => Err(Error::new(ErrorKind::Unsupported, "the host runs only Rust code")),
        };
        tracing::debug!(kernel = &*source.name, device = info.description.name, took = ?start.elapsed(), "built a kernel");
        built.map_err(|error| error.about(format_args!("`{}` on {}", source.name, info.selector)).at(label.caller))
    }

    /// The one function that all kernels with this code share.
    pub(super) fn shared_function(&self, device: usize, source: &Source, label: Label) -> Result<Arc<Function>> {
        let build = || self.build_function(device, source, label).map(Arc::new);
        let (driver, text) = match (&self.devices[device].driver, &source.code) {
            (Some(driver), Code::OpenCl(text) | Code::Cuda(text) | Code::Ptx(text))
                if is_self_contained(text, &source.options) =>
            {
                (driver, text.as_bytes())
            }
            (Some(driver), Code::SpirV(module)) => (driver, &module[..]),
            // What a source includes may have changed, and Rust code cannot be compared.
            _ => return build(),
        };

        static LOADED: LazyLock<Mutex<HashMap<Key, Slot>>> = LazyLock::new(Mutex::default);
        let key = Key {
            driver: Arc::as_ptr(driver).addr(),
            folder: self.cache.folder.clone(),
            name: source.name.clone(),
            code: (source.code.format(), text.to_vec()),
            options: source.options.clone(),
        };
        let mut loaded = LOADED.lock();
        let unloaded = (loaded.len() >= LOADED_KERNELS).then(|| std::mem::take(&mut *loaded));
        let slot = loaded.entry(key).or_default().clone();
        drop(loaded);
        drop(unloaded);

        // Threads that want the same kernel wait here for the first, and for no other kernel.
        let mut slot = slot.lock();
        Ok(match &*slot {
            Some(function) => function.clone(),
            None => slot.insert(build()?).clone(),
        })
    }
}

#[cfg(any(feature = "cuda", feature = "opencl"))]
fn is_self_contained(text: &str, options: &[String]) -> bool {
    crate::backend::cache::is_self_contained(text, options, &[])
}

/// No driver takes text.
#[cfg(not(any(feature = "cuda", feature = "opencl")))]
fn is_self_contained(_: &str, _: &[String]) -> bool {
    false
}
