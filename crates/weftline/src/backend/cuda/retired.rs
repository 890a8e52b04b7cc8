//! Unloading modules when that is safe, and holds nothing up.

use parking_lot::Mutex;

use super::api::{Api, Handle};
use super::constants::NOT_READY;

/// With this many waiting, their memory matters more than a wait for the device.
const TOO_MANY: usize = 256;

/// Modules that nothing will launch again. Their last launches may be unfinished, and unloading one waits for the device.
#[derive(Default)]
pub(super) struct Retired(Mutex<Vec<Handle>>);

impl Retired {
    pub fn add(&self, module: Handle) {
        self.0.lock().push(module);
    }

    /// Unloads them if the `streams` of all lanes are idle, or if there are very many. The context must be current.
    pub fn unload(&self, api: &Api, streams: &Mutex<Vec<Handle>>) {
        // Taken first: a stream that is found idle afterwards has finished every launch of these.
        let modules = std::mem::take(&mut *self.0.lock());
        if modules.is_empty() {
            return;
        }
        // SAFETY: a lane takes its stream off the list before it destroys it, and no launch of the modules is unfinished.
        unsafe {
            if streams.lock().iter().any(|stream| api.cuStreamQuery(*stream) == NOT_READY) {
                if modules.len() < TOO_MANY {
                    return self.0.lock().extend(modules);
                }
                api.cuCtxSynchronize();
            }
            for module in modules {
                api.cuModuleUnload(module);
            }
        }
    }
}
