//! Copies, fills and uploads.
//!
//! Drivers fill only with patterns of 1, 2 or 4 bytes, and copy only between disjoint ranges. Any other fill is a small
//! upload that is doubled on the device, and an overlapping copy goes through a temporary buffer.

use std::ops::Range;
use std::sync::Arc;

use super::Lowered;
use crate::backend::{self, Pattern, Route, Work};
use crate::engine::{Action, Address, BufferCore, Engine, Task, fill_work};
use crate::error::Result;
use crate::exec::{Label, Tally};
use crate::ids::MemoryId;
use crate::plan::{Mode, Strided};

/// A doubling fill starts from this much, made on the host. Uploading it costs no more than a launch, and saves the
/// first ten or so doublings.
const SEED_BYTES: usize = 16 << 10;

/// A box of whole elements that lies inside its buffer. It may be empty.
#[derive(Clone)]
pub(crate) struct Tile {
    pub buffer: Arc<BufferCore>,
    pub bytes: Strided,
}

impl Tile {
    pub fn contiguous(buffer: &Arc<BufferCore>, bytes: Range<usize>) -> Self {
        Self { buffer: buffer.clone(), bytes: bytes.into() }
    }

    /// Rows end to end, from the start of the buffer.
    fn packed(buffer: Arc<BufferCore>, extent: [usize; 3]) -> Self {
        Self { buffer, bytes: Strided { start: 0, extent, pitch: [extent[0], extent[0] * extent[1]] } }
    }

    /// Drivers check even a pitch that is not used.
    fn driver_pitch(&self) -> [usize; 2] {
        let Strided { extent: [width, rows, slices], pitch, .. } = self.bytes;
        let row_pitch = if rows == 1 { width } else { pitch[0] };
        [row_pitch, if slices == 1 { 0 } else { pitch[1] }]
    }
}

/// The call that is being lowered.
#[derive(Clone, Copy)]
pub(crate) struct Lowering<'a> {
    pub engine: &'a Arc<Engine>,
    pub device: usize,
    pub label: Label,
    /// Whether its tasks are to run later, when the data may be anywhere.
    pub is_recorded: bool,
}

impl Lowering<'_> {
    /// Both have the same extent. Where they overlap, all rows are read first.
    pub fn copy(self, from: &Tile, to: &Tile) -> Result<Lowered> {
        let (source, direct) = (from.bytes.simplified(), self.direct_copy(from, to));
        if source.len() == 0 {
            return Ok(nothing(direct));
        }
        let through_packed = |device: usize| {
            let packed = self.temporary(from);
            vec![Self { device, ..self }.direct_copy(from, &packed), self.direct_copy(&packed, to)]
        };
        // Rows that are elsewhere are packed there, so that this device needs no room for what lies between them.
        let packs = !source.is_contiguous() && !self.is_recorded;
        let holder = packs.then(|| self.engine.holder(&from.buffer, &source, self.device)).flatten();
        // That is only a saving, so it must not be what makes the copy fail.
        let can_run = |tasks: &Vec<Task>| tasks.iter().all(|task| self.engine.rehearse(task).is_ok());
        Ok(match holder.map(through_packed).filter(can_run) {
            Some(tasks) => Lowered::Group(tasks),
            None if direct.spans[0].overlaps(&direct.spans[1]) => Lowered::Group(through_packed(self.device)),
            None => Lowered::One(direct),
        })
    }

    /// `value` is one element.
    pub fn fill(self, to: &Tile, value: &[u8]) -> Result<Lowered> {
        let (mut task, bytes) = (self.task_on(to, Mode::Discard), to.bytes.simplified());
        match pattern_of(value) {
            _ if bytes.len() == 0 => Ok(nothing(task)),
            Some(pattern) => {
                task.work = fill_work(pattern, &bytes);
                Ok(Lowered::One(task))
            }
            None if bytes.is_contiguous() => self.doubling_fill(to, value).map(Lowered::Group),
            None => {
                let packed = self.temporary(to);
                let mut tasks = self.doubling_fill(&packed, value)?;
                tasks.push(self.direct_copy(&packed, to));
                Ok(Lowered::Group(tasks))
            }
        }
    }

    /// `data` is the tile's rows, end to end, and exactly as long. It is copied before this returns, into `source` if
    /// that is a buffer of its size, or else into a new one, which is left there.
    pub fn upload(self, data: &[u8], to: &Tile, source: &mut Option<Arc<BufferCore>>) -> Result<Lowered> {
        assert_eq!(data.len(), to.bytes.len(), "the caller checks the length");
        if data.is_empty() {
            return Ok(nothing(self.task_on(to, Mode::Discard)));
        }
        self.upload_task(data, to, source).map(Lowered::One)
    }

    /// The tile is contiguous, and not empty.
    fn doubling_fill(self, to: &Tile, value: &[u8]) -> Result<Vec<Task>> {
        // The steps are smaller than the whole, but the whole is what must fit, as for any other value.
        self.engine.rehearse(&self.task_on(to, Mode::Discard))?;
        let (start, len) = (to.bytes.start, to.bytes.len());
        let part = |offset: usize, len: usize| Tile::contiguous(&to.buffer, start + offset..start + offset + len);
        let seed = value.repeat(SEED_BYTES.min(len).div_ceil(value.len()));
        let mut tasks = vec![
            Task { action: Action::Bring, ..self.task_on(to, Mode::Reserve) },
            // The user moves no data, so none is counted.
            Task { tally: Tally::Nothing, ..self.upload_task(&seed, &part(0, seed.len()), &mut None)? },
        ];
        let mut done = seed.len();
        while done < len {
            let more = done.min(len - done);
            tasks.push(self.direct_copy(&part(0, more), &part(done, more)));
            done += more;
        }
        Ok(tasks)
    }

    /// Its source is a buffer of its own, which stays on the host.
    fn upload_task(self, data: &[u8], to: &Tile, kept: &mut Option<Arc<BufferCore>>) -> Result<Task> {
        let fits = |kept: &Arc<BufferCore>| (kept.bytes(), kept.element_size) == (data.len(), to.buffer.element_size);
        let buffer = kept.take().filter(fits).unwrap_or_else(|| self.new_buffer(to, "(uploaded data)").buffer);
        let source = Tile::packed(kept.insert(buffer).clone(), to.bytes.extent);
        let bytes =
            self.engine.begin_host_write(&source.buffer, 0..data.len(), Mode::Discard, Address::MayMove, self.label)?;
        if let Some(start) = bytes.start() {
            // SAFETY: a host write gives its caller the only use of these initialised bytes, until it is ended below.
            self.engine.copier.copy(data, unsafe { std::slice::from_raw_parts_mut(start, bytes.len) });
        }
        self.engine.end_host_write(&source.buffer);

        let mut task = self.direct_copy(&source, to);
        if let Work::Copy(route) | Work::CopyPitched(route, _) = &mut task.work
            && task.spans[1].memory != MemoryId::HOST
        {
            (*route, task.spans[0].memory, task.tally) =
                (Route::Up, MemoryId::HOST, Tally::ToDevice(data.len() as u64));
        }
        Ok(task)
    }

    /// One command of the driver, so the tiles must not overlap.
    fn direct_copy(self, from: &Tile, to: &Tile) -> Task {
        let mut task = self.task_on(from, Mode::Read);
        task.add_strided(to.buffer.clone(), task.spans[0].memory, to.bytes, Mode::Discard);
        let shape = backend::Pitched { extent: to.bytes.extent, from: from.driver_pitch(), to: to.driver_pitch() };
        task.work = match task.spans.iter().any(|span| span.shape.is_some()) {
            true => Work::CopyPitched(Route::Within, shape),
            false => Work::Copy(Route::Within),
        };
        task
    }

    /// A task with one span, and no work yet.
    fn task_on(self, tile: &Tile, mode: Mode) -> Task {
        let mut task = Task::new(self.device, self.label);
        task.add_strided(tile.buffer.clone(), self.engine.devices[self.device].memory, tile.bytes, mode);
        task
    }

    fn temporary(self, like: &Tile) -> Tile {
        self.new_buffer(like, "(temporary)")
    }

    /// A packed tile of the same extent, which is all of a new buffer.
    fn new_buffer(self, like: &Tile, name: &str) -> Tile {
        let size = like.buffer.element_size;
        let buffer = BufferCore::new(self.engine, like.bytes.len() / size, size, self.label.caller);
        buffer.set_name(name);
        Tile::packed(buffer, like.bytes.extent)
    }
}

/// A command on no bytes still has an event, and is refused if its buffers cannot be used.
fn nothing(task: Task) -> Lowered {
    Lowered::One(Task { action: Action::Bring, work: Work::Nothing, ..task })
}

type BufferBytes<'a> = (&'a Arc<BufferCore>, Range<usize>);

/// A copy between two checked ranges that do not overlap and are not empty.
pub(crate) fn copy_task(
    engine: &Engine,
    device: usize,
    from: BufferBytes<'_>,
    to: BufferBytes<'_>,
    label: Label,
) -> Task {
    let (mut task, memory) = (Task::new(device, label), engine.devices[device].memory);
    task.add_span(from.0.clone(), memory, from.1, Mode::Read);
    task.add_span(to.0.clone(), memory, to.1, Mode::Discard);
    task.work = Work::Copy(Route::Within);
    task
}

/// The value as a repetition of 1, 2 or 4 bytes, if it is one.
fn pattern_of(value: &[u8]) -> Option<Pattern> {
    let repeats =
        |width: &usize| value.len().is_multiple_of(*width) && value.chunks(*width).all(|part| *part == value[..*width]);
    let width = [4, 2, 1].into_iter().find(repeats)?;
    Some(Pattern { bytes: std::array::from_fn(|index| value[index % width]), width: width as u8 })
}
