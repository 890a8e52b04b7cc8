//! The trace's file: one that no other runtime has, and that is a whole JSON array after every write.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::error::{Error, ErrorKind, Result};
use crate::sys;

/// Each write ends with this, and the next one begins by overwriting it.
const CLOSING: &[u8] = b"\n]\n";
/// Text is written before it outgrows the processor's cache.
const PLENTY: usize = 128 << 10;
/// Where MPI launchers put a process's rank.
const RANK_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];

pub(super) struct TraceFile {
    file: File,
    /// Without the closing.
    len: u64,
}

impl TraceFile {
    /// Also gives the path that it got: `wanted`, with the rank if there is one, and with a number if an earlier
    /// runtime of this process had that path, or another process has it now.
    pub fn create(wanted: &Path, header: &[u8]) -> Result<(Self, PathBuf)> {
        let created = claim(wanted).and_then(|(file, path)| {
            let mut file = Self { file, len: 0 };
            file.append(&mut header.to_vec()).map(|()| (file, path))
        });
        created.map_err(|error| {
            Error::new(ErrorKind::InvalidArgument, format!("cannot write the trace {wanted:?}: {error}"))
        })
    }

    #[inline]
    pub fn append_if_plenty(&mut self, text: &mut Vec<u8>) -> io::Result<()> {
        if text.len() >= PLENTY { self.append(text) } else { Ok(()) }
    }

    /// Takes whole events out of `text`.
    pub fn append(&mut self, text: &mut Vec<u8>) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let len = self.len + text.len() as u64;
        text.extend_from_slice(CLOSING);
        // On a full disk, what was whole before stays so.
        self.write_at_end(text).inspect_err(|_| {
            _ = self.file.set_len(self.len).and_then(|()| self.write_at_end(CLOSING));
        })?;
        self.len = len;
        text.clear();
        Ok(())
    }

    fn write_at_end(&mut self, text: &[u8]) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(self.len))?;
        self.file.write_all(text)
    }
}

fn claim(wanted: &Path) -> io::Result<(File, PathBuf)> {
    /// For each path that was asked for, the first number that this process has not tried.
    static NEXT: Mutex<Option<FxHashMap<PathBuf, u32>>> = Mutex::new(None);

    // Opening a pipe would block until it has a reader, and a device has no place beside it for numbered files.
    if wanted.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let rank = RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse::<u32>().ok());
    let base = rank.map_or_else(|| wanted.into(), |rank| tagged(wanted, &format!("rank{rank}")));
    let (mut next, key) = (NEXT.lock(), std::path::absolute(&base)?);
    let next = next.get_or_insert_default().entry(key).or_default();
    loop {
        let path = if *next == 0 { base.clone() } else { tagged(&base, &next.to_string()) };
        // Where files cannot be locked, ranks and numbers still keep traces apart.
        let file = sys::open_as_only_writer(&path)?;
        *next += 1;
        let Some(file) = file else { continue };
        if path != base {
            tracing::warn!("{} is another runtime's trace, so this one's is {}", base.display(), path.display());
        }
        return file.set_len(0).map(|()| (file, path));
    }
}

/// `run.json` becomes `run.TAG.json`.
fn tagged(path: &Path, tag: &str) -> PathBuf {
    let mut extension = OsString::from(tag);
    if let Some(old) = path.extension() {
        extension.extend([".".as_ref(), old]);
    }
    path.with_extension(extension)
}
