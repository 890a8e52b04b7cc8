//! The checker: catches a kernel that does not keep to what was declared.
//!
//! A checked launch runs on stand-ins for its ranges, each with a margin at both ends, filled with noise. A host task
//! then compares them with the noise and the originals, and only if all is well do the results reach the real buffers.
//! A launch that could read that noise runs twice, on different noise, and its results are compared with each other too.
//! It is made of ordinary tasks, so it works on every back end and can be recorded.

mod reads;
mod stand_in;

use std::sync::Arc;

use self::reads::Suspect;
pub(crate) use self::stand_in::MARGIN;
use self::stand_in::Watched;
use super::copy_task;
use super::host_task::{View, host_task};
use crate::backend::alone::Part;
use crate::backend::{Argument, Launch, Work};
use crate::engine::{BufferCore, Engine, Task};
use crate::error::Result;
use crate::exec::Tally;
use crate::plan::Mode;

/// The tasks that do `launch` and check it. The spans in `repeats` are copies of earlier ones.
pub(crate) fn guarded(engine: &Arc<Engine>, launch: Task, repeats: &[usize]) -> Result<Vec<Task>> {
    // Rust code gets slices: it cannot write a read, and would notice room in place of an empty range.
    let is_device_code = !engine.devices[launch.device].description.dialect.runs_rust();
    let Work::Launch(call) = &launch.work else { return Ok(vec![launch]) };
    let (label, mut watched) = (launch.label, watched_ranges(&launch, call, repeats));
    watched.retain(|range| range.len > 0 || is_device_code);
    // Rust code can reach noise only in a discarded range.
    let shows_reads = |range: &Watched| if is_device_code { range.mode.writes() } else { range.mode == Mode::Discard };
    let wants_two = watched.iter().any(|range| range.needs_two_runs() || shows_reads(range));
    // A second run would change its source's variables again.
    let runs = if wants_two && !call.function.variables.kernels_change { 2 } else { 1 };
    let is_of = |range: &Watched, span: usize| {
        span == range.span || repeats.contains(&span) && launch.spans[span] == launch.spans[range.span]
    };
    let trial_mode = |range: &Watched| if range.mode.writes() || is_device_code { Mode::ReadWrite } else { Mode::Read };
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
            let (whole, span, its) = (0..range.stand_in_len(), &launch.spans[range.span], range.clone());
            let stand_in = BufferCore::new(engine, whole.end, 1, label.caller);
            stand_in.set_name("(checker's copy)");
            let fill = move |mut views: Vec<View<'_>>, _: &[u8]| {
                if let [View::Write(bytes)] = &mut views[..] {
                    bytes.copy_from_slice(&its.noise(run > 0));
                }
                Ok(())
            };
            // SAFETY: the one range is its whole buffer.
            tasks.push(unsafe { host_task(label, [(&stand_in, whole.clone(), Mode::Discard)], &[], fill) });
            if range.mode.reads() && range.len > 0 {
                let from = (&launch.buffers[range.span], span.range.clone());
                tasks.push(copy_task(engine, 0, from, (&stand_in, range.inside()), label));
            }
            for index in (0..launch.spans.len()).filter(|index| is_of(range, *index)) {
                let mode = trial_mode(range);
                trial.spans[index] = crate::plan::Span::new(stand_in.id, span.memory, whole.clone(), mode);
                trial.buffers[index] = stand_in.clone();
            }
            stand_ins.push(stand_in);
        }
        tasks.push(trial);
    }

    let part = |span: usize| match watched.iter().enumerate().find(|(_, range)| is_of(range, span)) {
        Some((array, range)) => {
            Part { array, bytes: MARGIN..range.stand_in_len() - MARGIN, written: trial_mode(range).writes() }
        }
        None => Part { array: 0, bytes: 0..0, written: launch.spans[span].mode.writes() },
    };
    let parts: Vec<_> = (0..launch.spans.len()).map(part).collect();
    let originals =
        watched.iter().map(|range| (&launch.buffers[range.span], launch.spans[range.span].range.clone(), range.mode));
    let ranges: Vec<_> =
        originals.chain(stand_ins.iter().map(|stand_in| (stand_in, 0..stand_in.len, Mode::Read))).collect();
    let (driver, values, mut call) =
        (engine.devices[launch.device].driver.clone(), &call.arguments.values, call.clone());
    let verdict = move |mut originals: Vec<View<'_>>, values: &[u8]| -> Result<(), String> {
        let stand_ins = originals.split_off(watched.len());
        let stand_ins: Vec<_> = stand_ins.iter().map(View::bytes).collect();
        for (index, (range, original)) in watched.iter().zip(&originals).enumerate() {
            let results: Vec<_> = stand_ins.iter().skip(index).step_by(watched.len()).copied().collect();
            range.inspect(original, &results)?;
        }
        if runs == 2 && reads::differences(&watched, stand_ins.split_at(watched.len()).into()).next().is_some() {
            call.arguments.values.copy_from_slice(values);
            let suspect = Suspect {
                driver: driver.as_deref(),
                launch: &call,
                parts: &parts,
                watched: &watched,
                originals: &originals,
            };
            match suspect.confirm() {
                Ok(fault) => fault.map_or(Ok(()), Err)?,
                Err(error) => {
                    tracing::warn!(kernel = label.name, %error, "two runs differed, and the checker could not find out why")
                }
            }
        }
        for (original, result) in originals.into_iter().zip(stand_ins) {
            if let View::Write(original) = original {
                original.copy_from_slice(&result[MARGIN..MARGIN + original.len()]);
            }
        }
        Ok(())
    };
    // SAFETY: the launch's ranges were checked for bounds and overlap, and the stand-ins are new buffers.
    let verdict = unsafe { host_task(label, ranges, values, verdict) };
    // It has the launch's values, so the launch's `Param`s lie in the same places.
    tasks.push(Task { params: launch.params.clone(), ..verdict });
    Ok(tasks)
}

fn watched_ranges(launch: &Task, call: &Launch, repeats: &[usize]) -> Vec<Watched> {
    let arguments = call.arguments.list.iter().filter(|argument| !matches!(argument, Argument::Count(_))).enumerate();
    let ranges = arguments.filter(|(_, argument)| **argument == Argument::Range).map(|(index, _)| index).enumerate();
    let watch = |(span, argument): (usize, usize)| {
        let (buffer, mode, len) = (&launch.buffers[span], launch.spans[span].mode, launch.spans[span].range.len());
        Watched { span, argument, mode, element_size: buffer.element_size, len, buffer: buffer.to_string() }
    };
    ranges.filter(|(span, _)| !repeats.contains(span)).map(watch).collect()
}
