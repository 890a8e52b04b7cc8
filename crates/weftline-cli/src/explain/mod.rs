//! `weftline explain`: what a trace says about where the time went.

mod cause;
mod dot;
mod link;
mod model;
mod path;
mod read;
mod report;
mod svg;
mod text;
mod usage;
mod waste;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use self::model::{Nanos, Trace};
use self::text::Time;

#[derive(clap::Args)]
pub struct Options {
    /// A trace that WEFTLINE_TRACE or RuntimeBuilder::trace wrote
    file: PathBuf,
    /// Draw the timeline
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Draw the task graph, for Graphviz
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
    /// Leave out what happened before this, in milliseconds since the runtime started
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    from: Option<Nanos>,
    /// Leave out what happened after this
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    to: Option<Nanos>,
    /// The most entries in each list
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=1000))]
    top: u32,
    /// Explain a file that was cut short, as far as it goes
    #[arg(long)]
    partial: bool,
}

fn milliseconds(text: &str) -> Result<Nanos> {
    model::nanos(text.parse::<f64>()? * 1000.0)
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let Options { file, svg, dot, top, .. } = options;
    for picture in svg.iter().chain(dot) {
        ensure!(!is_same_file(picture, file), "{picture:?} is the trace itself, which the picture would overwrite");
    }
    if let (Some(svg), Some(dot)) = (svg, dot) {
        ensure!(!is_same_file(svg, dot), "--svg and --dot name the same file");
    }
    let mut trace = read::read(file, options.partial).with_context(|| format!("cannot explain {file:?}"))?;
    narrow(&mut trace, options)?;

    // Nothing is written until both pictures are sure to be drawn.
    let critical = path::critical(&trace);
    let graph = dot.as_ref().map(|_| dot::draw(&trace, &critical)).transpose()?;
    let timeline = svg.as_ref().map(|_| svg::draw(&trace, &critical));
    for (path, picture) in svg.iter().zip(timeline).chain(dot.iter().zip(graph)) {
        std::fs::write(path, picture).with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(report::print(&trace, &critical, *top as usize, out)?)
}

fn narrow(trace: &mut Trace, options: &Options) -> Result<()> {
    let whole = trace.window.clone();
    trace.window = options.from.unwrap_or(0).max(whole.start)..options.to.unwrap_or(Nanos::MAX).min(whole.end);
    if trace.window.is_empty() && options.from.or(options.to).is_some() {
        bail!(
            "--from and --to leave nothing of the trace, which runs from {} to {}",
            Time(whole.start),
            Time(whole.end)
        );
    }
    Ok(())
}

/// A file that is yet to be made is known by its folder and its name.
fn is_same_file(a: &Path, b: &Path) -> bool {
    let id = |path: &Path| file_id::get_file_id(path).ok();
    let identity = |path: &Path| match id(path) {
        Some(file) => Some((file, None)),
        None => Some((id(std::path::absolute(path).ok()?.parent()?)?, Some(path.file_name()?.to_owned()))),
    };
    identity(a).is_some_and(|a| Some(a) == identity(b))
}
