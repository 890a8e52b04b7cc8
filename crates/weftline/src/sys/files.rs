//! Locks and times of files.

use std::fs::{File, FileTimes};
use std::io;
use std::path::Path;
use std::time::SystemTime;

/// Opens or creates a file for writing, with its contents unchanged. Gives nothing if another caller, in any process,
/// still has it open. Anyone may read it meanwhile.
#[cfg(unix)]
pub(crate) fn open_as_only_writer(path: &Path) -> io::Result<Option<File>> {
    use std::fs::TryLockError;

    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        // Many clusters' file systems have no locks.
        Err(TryLockError::Error(error)) => tracing::debug!("{} cannot be locked: {error}", path.display()),
        Ok(()) => {}
    }
    Ok(Some(file))
}

/// A lock on Windows would keep readers out too, so the file is opened without sharing writes instead.
#[cfg(windows)]
pub(crate) fn open_as_only_writer(path: &Path) -> io::Result<Option<File>> {
    use std::os::windows::fs::OpenOptionsExt;

    use windows_sys::Win32::Foundation::ERROR_SHARING_VIOLATION;
    use windows_sys::Win32::Storage::FileSystem::{FILE_SHARE_DELETE, FILE_SHARE_READ};

    let shared = FILE_SHARE_READ | FILE_SHARE_DELETE;
    match File::options().write(true).create(true).truncate(false).share_mode(shared).open(path) {
        Err(error) if error.raw_os_error() == Some(ERROR_SHARING_VIOLATION as i32) => Ok(None),
        opened => opened.map(Some),
    }
}

/// Sets a file's time of access to now.
pub(crate) fn stamp_access(path: &Path) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(windows)]
    std::os::windows::fs::OpenOptionsExt::access_mode(
        &mut options,
        windows_sys::Win32::Storage::FileSystem::FILE_WRITE_ATTRIBUTES,
    );
    options.read(true).open(path)?.set_times(FileTimes::new().set_accessed(SystemTime::now()))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_has_one_writer_at_a_time_and_any_number_of_readers() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let mut first = open_as_only_writer(&path).unwrap().unwrap();
        first.write_all(b"kept").unwrap();
        assert!(open_as_only_writer(&path).unwrap().is_none());
        assert_eq!(std::fs::read(&path).unwrap(), b"kept");
    }
}
