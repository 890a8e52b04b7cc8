//! The checker: catches a kernel that does not keep to what was declared.
//!
//! A checked launch runs on stand-ins for its ranges, each with a margin at both ends, filled with noise. A host task
//! then compares them with the noise and the originals, and only if all is well do the results reach the real buffers.
//! It is made of ordinary tasks, so it works on every back end and can be recorded.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use super::access::Access;
use super::launch::host_task;
use super::{AnyArg, AnyView, Buffer, Reads};
use crate::backend::{Argument, Work};
use crate::engine::lower::copy_task;
use crate::engine::{BufferCore, Engine, Task};
use crate::error::Result;
use crate::exec::Tally;
use crate::plan::Mode;

/// A multiple of every element's alignment.
const MARGIN: usize = 4096;
/// A written element can equal the noise by chance. Where elements are smaller than these, the kernel runs a second
/// time, on noise that differs in every bit. A discard needs more, since any one of its elements could raise a false alarm.
const SURE_BYTES: usize = 4;
const SURE_BYTES_OF_DISCARD: usize = 8;

/// One of the launch's ranges.
struct Watched {
    span: usize,
    argument: usize,
    mode: Mode,
    element_size: usize,
    len: usize,
    buffer: String,
}

/// Each argument has its own, or a kernel that copies from one margin to another would change nothing.
fn noise(len: usize, argument: usize, run: usize) -> Vec<u8> {
    let mut noise = vec![0; len];
    fastrand::Rng::with_seed((len as u64) << 16 | argument as u64).fill(&mut noise);
    noise.iter_mut().for_each(|byte| *byte ^= if run == 0 { 0 } else { 0xff });
    noise
}

/// The tasks that do `launch` and check it. The spans in `repeats` are copies of earlier ones.
pub(super) fn guarded(engine: &Arc<Engine>, launch: Task, repeats: &[usize]) -> Result<Vec<Task>> {
    // Rust code gets slices: it cannot write a read, and would notice room in place of an empty range.
    let is_device_code = !engine.devices[launch.device].description.dialect.runs_rust();
    let (label, mut watched) = (launch.label, watched_ranges(&launch, repeats));
    watched.retain(|range| range.len > 0 || is_device_code);
    let needs_two = |range: &Watched| {
        range.element_size < if range.mode == Mode::Discard { SURE_BYTES_OF_DISCARD } else { SURE_BYTES }
    };
    let runs = if watched.iter().any(needs_two) { 2 } else { 1 };
    let access = |buffer: &Arc<BufferCore>, bytes: Range<usize>, mode| {
        let elements = bytes.start / buffer.element_size..bytes.end / buffer.element_size;
        AnyArg::from(Reads::<u8>(Access { buffer: buffer.clone(), elements, mode }, PhantomData))
    };
    let original =
        |range: &Watched| access(&launch.buffers[range.span], launch.spans[range.span].range.clone(), range.mode);
    engine.rehearse(&launch)?;

    let (mut tasks, mut stand_ins) = (Vec::new(), Vec::new());
    for run in 0..runs {
        let mut trial = Task {
            work: launch.work.clone(),
            params: launch.params.clone(),
            margin: MARGIN,
            ..Task::new(launch.device, label)
        };
        (trial.spans, trial.buffers, trial.tally) =
            (launch.spans.clone(), launch.buffers.clone(), [launch.tally, Tally::Nothing][run]);
        for range in &watched {
            // An empty range would be given no address, so it gets an element that counts as margin.
            let whole = 0..range.len.max(range.element_size) + 2 * MARGIN;
            let (span, argument) = (&launch.spans[range.span], range.argument);
            let stand_in = Buffer::<u8>::zeros(engine, whole.end, label)?.named("(checker's copy)");
            tasks.push(host_task(
                engine,
                stand_in.discard_write(..),
                move |bytes| bytes.copy_from_slice(&noise(bytes.len(), argument, run)),
                label,
            )?);
            if range.mode.reads() && range.len > 0 {
                let from = (&launch.buffers[range.span], span.range.clone());
                tasks.push(copy_task(engine, 0, from, (&stand_in.core, MARGIN..MARGIN + range.len), label));
            }
            let is_its =
                |index: &usize| *index == range.span || repeats.contains(index) && launch.spans[*index] == *span;
            for index in (0..launch.spans.len()).filter(is_its) {
                let mode = if range.mode.writes() || is_device_code { Mode::ReadWrite } else { Mode::Read };
                trial.spans[index] = crate::plan::Span::new(stand_in.core.id, span.memory, whole.clone(), mode);
                trial.buffers[index] = stand_in.core.clone();
            }
            stand_ins.push(stand_in.read(..));
        }
        tasks.push(trial);
    }

    let args = (watched.iter().map(original).collect::<Vec<_>>(), stand_ins);
    let verdict = move |(originals, stand_ins): (Vec<AnyView<'_>>, Vec<&[u8]>)| -> Result<(), String> {
        for (index, (range, original)) in watched.iter().zip(&originals).enumerate() {
            let results: Vec<_> = stand_ins.iter().skip(index).step_by(watched.len()).copied().collect();
            range.inspect(original, &results)?;
        }
        for (original, result) in originals.into_iter().zip(stand_ins) {
            if let AnyView::Write(original) = original {
                original.copy_from_slice(&result[MARGIN..MARGIN + original.len()]);
            }
        }
        Ok(())
    };
    tasks.push(host_task(engine, args, verdict, label)?);
    Ok(tasks)
}

fn watched_ranges(launch: &Task, repeats: &[usize]) -> Vec<Watched> {
    let Work::Launch(call) = &launch.work else { return Vec::new() };
    let arguments = call.arguments.list.iter().filter(|argument| !matches!(argument, Argument::Count(_))).enumerate();
    let ranges = arguments.filter(|(_, argument)| **argument == Argument::Range).map(|(index, _)| index).enumerate();
    let watch = |(span, argument): (usize, usize)| {
        let (buffer, mode, len) = (&launch.buffers[span], launch.spans[span].mode, launch.spans[span].range.len());
        Watched { span, argument, mode, element_size: buffer.element_size, len, buffer: buffer.to_string() }
    };
    ranges.filter(|(span, _)| !repeats.contains(span)).map(watch).collect()
}

impl Watched {
    /// `results` are the stand-in after each run.
    fn inspect(&self, original: &AnyView<'_>, results: &[&[u8]]) -> Result<(), String> {
        let Self { argument, buffer, element_size: size, len, .. } = self;
        let noises: Vec<_> = (0..results.len()).map(|run| noise(results[run].len(), *argument, run)).collect();
        let changed = |byte: &usize| results.iter().zip(&noises).any(|(result, noise)| result[*byte] != noise[*byte]);
        let index = |byte: usize| (byte as isize - MARGIN as isize).div_euclid(*size as isize);
        let subject = format!("argument {argument} ({buffer})");

        if let Some(byte) = (0..MARGIN).chain(MARGIN + len..results[0].len()).find(changed) {
            return Err(format!(
                "it wrote index {} of {subject}, outside the {} that {} declared",
                index(byte),
                crate::wording::Count(len / size, "element"),
                if len == size { "was" } else { "were" }
            ));
        }
        if let AnyView::Read(original) = original
            && let Some(byte) =
                (0..*len).find(|byte| results.iter().any(|result| result[MARGIN + byte] != original[*byte]))
        {
            return Err(format!("it wrote index {} of {subject}, which was declared `read`", byte / size));
        }
        let unwritten = |start: &usize| !(*start..start + size).any(|byte| changed(&byte));
        match (MARGIN..MARGIN + len).step_by(*size).filter(|_| self.mode == Mode::Discard).find(unwritten) {
            Some(byte) => {
                Err(format!("it left index {} of {subject} unwritten, which was declared `discard_write`", index(byte)))
            }
            None => Ok(()),
        }
    }
}
