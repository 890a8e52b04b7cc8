//! Host tasks of the runtime's own, which see their ranges as bytes.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::host::{self, LiveRegions};
use crate::backend::{Arguments, Geometry, Launch, Region, Work};
use crate::engine::{BufferCore, Task};
use crate::error::{Error, ErrorKind};
use crate::exec::{Label, drop_panic};
use crate::ids::MemoryId;
use crate::plan::Mode;

pub(super) enum View<'a> {
    Read(&'a [u8]),
    Write(&'a mut [u8]),
}

impl View<'_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Read(bytes) => bytes,
            Self::Write(bytes) => bytes,
        }
    }
}

/// `body` gets a view of each range, and `values` as the task's `Param`s have left them. Its error fails the task.
///
/// # Safety
/// The ranges lie inside their buffers, and none that is written overlaps another.
pub(super) unsafe fn host_task<'a>(
    label: Label,
    ranges: impl IntoIterator<Item = (&'a Arc<BufferCore>, Range<usize>, Mode)>,
    values: &[u8],
    body: impl FnMut(Vec<View<'_>>, &[u8]) -> Result<(), String> + Send + 'static,
) -> Task {
    // Never contended, since the replays of a graph run in order.
    let body = Mutex::new(body);
    let call = move |launch: &Launch, regions: &LiveRegions| {
        // SAFETY: the regions are live for this call, and the caller promised that no written one overlaps another.
        let view = |region: &Region| unsafe {
            let start = if region.len == 0 { std::ptr::dangling_mut() } else { region.address() as *mut u8 };
            match region.written {
                true => View::Write(std::slice::from_raw_parts_mut(start, region.len)),
                false => View::Read(std::slice::from_raw_parts(start, region.len)),
            }
        };
        let run = || body.lock()(regions.iter().map(view).collect(), &launch.arguments.values);
        let result = catch_unwind(AssertUnwindSafe(run)).map_err(drop_panic);
        result.unwrap_or_else(|()| Err("it panicked".into())).map_err(|why| Error::new(ErrorKind::TaskFailed, why))
    };
    let mut task = Task::new(0, label);
    ranges.into_iter().for_each(|(buffer, range, mode)| task.add_span(buffer.clone(), MemoryId::HOST, range, mode));
    task.work = Work::Launch(Launch {
        function: Arc::new(host::function(Arc::new(call))),
        geometry: Geometry::new([1; 3], None, 1),
        arguments: Arguments { values: values.into(), ..Arguments::default() },
    });
    task
}
