//! Commands that run the user's code: kernel launches and host tasks.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::args::Packer;
use super::grid::refuse_launch;
use super::outcome::run_task_code;
use super::signature::Fit;
use super::unpack::Unpacker;
use super::{Args, Event, Grid, IntoArgs, Kernel, Outcome, Queue, refusal, signature};
use crate::backend::host::LiveRegions;
use crate::backend::{Function, Geometry, Launch, Parameter, Work, host};
use crate::engine::lower::checker;
use crate::engine::{Action, Built, Engine, Task};
use crate::error::{ErrorKind, Result};
use crate::exec::{Label, Tally};

impl Queue {
    /// Runs `kernel` on this queue's device. The kernel sees each range as an array of its own, from index 0. An empty
    /// grid does nothing.
    ///
    /// # Safety
    /// The kernel's device code takes these parameters, has no data race, and keeps to the declared ranges and modes.
    /// That holds for items added by [`Grid::round_up`], and at every replay, whatever the `Param`s and bindings then
    /// are. [`RuntimeBuilder::check`](crate::RuntimeBuilder::check) helps to test it.
    ///
    /// # Errors
    /// `OutOfBounds`, `Aliased`, `InvalidGroupSize`, `InvalidArgument` (also for arguments that do not match the device
    /// code, for too much local memory, and for too many cooperative groups), `Build`, `Unsupported`, `OutOfMemory`, `HostWriteAlive` or `DeviceLost`.
    #[track_caller]
    #[inline]
    pub unsafe fn launch<A: Args>(
        &self,
        kernel: &Kernel<A>,
        grid: impl Into<Grid>,
        args: impl IntoArgs<A>,
    ) -> Result<Event> {
        let label = self.admit(kernel.label())?;
        let mut task = Task::new(self.device().index, label);
        let mut packer = Packer::new(self.engine(), &mut task);
        packer.pack(args)?;
        let built = kernel.built_for(self.device(), label)?;
        let launch = self.check_launch(built, &grid.into(), &mut packer, label)?;
        let repeats = std::mem::take(&mut packer.repeats);
        drop(packer);
        match launch {
            Some(launch) => (task.work, task.tally) = (Work::Launch(launch), Tally::Launches(1)),
            None => {
                task.action = Action::Bring;
                task.spans.iter_mut().for_each(|span| span.range.end = span.range.start);
            }
        }
        if built.function.variables.host_reaches
            && task.action == Action::Run
            && let Some(module) = &built.function.module
        {
            self.device().order_with_variables(module, &mut task)?;
        }
        if self.engine().check && task.action == Action::Run {
            return self.submit_all(checker::guarded(self.engine(), task, &repeats)?, label);
        }
        self.submit(&mut task)
    }

    /// `None` for an empty grid.
    fn check_launch(
        &self,
        built: &Built,
        grid: &Grid,
        packer: &mut Packer<'_>,
        label: Label,
    ) -> Result<Option<Launch>> {
        let (dialect, function) = (self.device().info().description.dialect, &built.function);
        let mut geometry = grid.geometry(&function.limits, dialect.needs_group, label)?;
        check_arguments(function, packer, dialect.runs_rust(), label)?;
        if let Some(parameters) = &function.parameters {
            let types = rustc_hash::FxBuildHasher.hash_one((&packer.types[..], self.engine().check)) | 1;
            if built.checked.load(Relaxed) != types {
                self.check_types(packer, parameters, label)?;
                built.checked.store(types, Relaxed);
            }
            if !packer.ranges().all(|(bytes, base)| built.suits_any_parameter(bytes, base)) {
                let is_realigned = self.device().info().description.realigns_ranges;
                let unfit = signature::unfit_range(&packer.types, packer.ranges(), parameters, dialect, is_realigned);
                unfit.map_or(Ok(()), |why| Err(refusal(label, ErrorKind::InvalidArgument, why)))?;
            }
        }
        if let Some(geometry) = &mut geometry {
            if !dialect.has_grid_offset && geometry.offset != [0; 3] {
                let message =
                    format_args!("a grid on {} has no offset; pass it as an argument", self.device().selector());
                return Err(refusal(label, ErrorKind::Unsupported, message));
            }
            geometry.is_cooperative |= function.syncs_grid;
            if geometry.is_cooperative {
                self.check_residency(function, geometry, packer.local_bytes, label)?;
            }
        }
        Ok(geometry.map(|geometry| Launch {
            function: function.clone(),
            geometry,
            arguments: std::mem::take(&mut packer.arguments),
        }))
    }

    #[cold]
    fn check_types(&self, packer: &Packer<'_>, parameters: &[Parameter], label: Label) -> Result<()> {
        /// Each doubt is logged once, however often its kernel is made.
        static LOGGED: Mutex<BTreeSet<(&str, String)>> = Mutex::new(BTreeSet::new());
        match signature::mismatch(&packer.types, parameters, self.device().info().description.dialect) {
            Some((Fit::Doubtful, why)) if !self.engine().check => {
                if LOGGED.lock().insert((label.name, why.clone())) {
                    tracing::warn!("{}", refusal(label, ErrorKind::InvalidArgument, why));
                }
                Ok(())
            }
            Some((_, why)) => Err(refusal(label, ErrorKind::InvalidArgument, why)),
            None => Ok(()),
        }
    }

    /// Refuses a cooperative launch whose groups cannot all run at once.
    #[cold]
    fn check_residency(&self, function: &Function, geometry: &Geometry, local_bytes: u64, label: Label) -> Result<()> {
        let items = geometry.group.map_or(1, |group| group.iter().product::<u32>() as usize);
        let groups = geometry.items.iter().fold(1, |all: usize, items| all.saturating_mul(*items)) / items;
        let limit = self.device().resident_groups(function, items, local_bytes, label)?;
        if groups <= limit {
            return Ok(());
        }
        let message = format_args!(
            "its {groups} groups must all run at once, but the device's limit is {limit} of {items} work-items"
        );
        Err(refusal(label, ErrorKind::InvalidArgument, message))
    }
}

#[inline]
fn check_arguments(function: &Function, packer: &Packer<'_>, is_rust: bool, label: Label) -> Result<()> {
    if is_rust {
        packer.check_fit_for_rust()?;
    }
    weftline_launch::check_local_memory(&function.limits, packer.local_bytes)
        .map_err(|violation| refuse_launch(label, &violation))
}

pub(super) fn host_task<A: Args, R: Outcome>(
    engine: &Engine,
    args: A,
    body: impl for<'a> FnMut(A::View<'a>) -> R + Send + 'static,
    label: Label,
) -> Result<Task> {
    // Never contended, since the replays of a graph run in order.
    let body = Mutex::new(body);
    let function = Arc::new(host::function(Arc::new(move |launch: &Launch, regions: &LiveRegions| {
        // SAFETY: `LiveRegions` stands for this, and overlapping writes are refused below.
        run_task_code(|| unsafe { Unpacker::with(launch, regions, |from| body.lock()(A::view(from))) })
    })));
    let mut task = Task::new(0, label);
    let mut packer = Packer::new(engine, &mut task);
    packer.pack(args)?;
    check_arguments(&function, &packer, true, label)?;
    let arguments = std::mem::take(&mut packer.arguments);
    drop(packer);
    task.work = Work::Launch(Launch { function, geometry: Geometry::new([1; 3], None, 1), arguments });
    Ok(task)
}
