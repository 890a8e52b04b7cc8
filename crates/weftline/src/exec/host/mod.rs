//! Running operations on the host.
//!
//! The `pool` decides which threads are awake, each `worker` takes a `batch` of operations and runs it, and the `watchdog`
//! adds a worker when tasks block. An `external` operation goes to no worker, but to code outside the runtime.

mod batch;
mod external;
mod pool;
mod watchdog;
mod worker;

pub(crate) use self::external::{Completion, Start};
pub(super) use self::external::{Externals, ReadyExternal, start_externals};
pub(super) use self::pool::{HostPool, WorkerId};
pub(super) use self::watchdog::start_watchdog;
pub(super) use self::worker::start_worker;
