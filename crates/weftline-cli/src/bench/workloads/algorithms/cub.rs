//! CUB as a baseline. It is C++ templates for host and device, so `nvcc` builds `cub.cu` when it is first needed.

use std::ffi::c_void;
use std::io::ErrorKind;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use libloading::Library;

use super::{Algorithm, Inputs};

pub struct Cub {
    open_job: unsafe extern "C" fn(*mut *mut c_void, i32, i32, i32, *const u32, *const u32) -> i32,
    enqueue_job: unsafe extern "C" fn(*mut c_void) -> i32,
    wait_for_jobs: unsafe extern "C" fn() -> i32,
    read_result: unsafe extern "C" fn(*mut c_void, *mut u32, usize) -> i32,
    close_job: unsafe extern "C" fn(*mut c_void),
    _library: Library,
}

impl Cub {
    /// `None` if there is no `nvcc`.
    pub fn get() -> Result<Option<&'static Self>> {
        static BUILT: OnceLock<Option<Cub>> = OnceLock::new();
        if BUILT.get().is_none() {
            _ = BUILT.set(Self::build()?);
        }
        Ok(BUILT.get().and_then(Option::as_ref))
    }

    fn build() -> Result<Option<Self>> {
        let folder = tempfile::tempdir()?;
        let (source, built) = (folder.path().join("cub.cu"), folder.path().join(libloading::library_filename("cub")));
        std::fs::write(&source, include_str!("cub.cu"))?;
        let options = ["-O3", "-std=c++17", "-arch=native", "-shared", "-Xcompiler=-fPIC", "-o"];
        let output = match Command::new("nvcc").args(options).args([&built, &source]).output() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            output => output.context("cannot run nvcc")?,
        };
        ensure!(output.status.success(), "nvcc could not build CUB:\n{}", String::from_utf8_lossy(&output.stderr));
        // SAFETY: the library is `cub.cu`, with which these declarations agree, and it lives as long as they do.
        unsafe {
            let library = Library::new(&built)?;
            Ok(Some(Self {
                open_job: *library.get("open_job")?,
                enqueue_job: *library.get("enqueue_job")?,
                wait_for_jobs: *library.get("wait_for_jobs")?,
                read_result: *library.get("read_result")?,
                close_job: *library.get("close_job")?,
                _library: library,
            }))
        }
    }

    /// Copies the inputs to the CUDA device with this ordinal.
    pub fn job(&'static self, device: usize, algorithm: Algorithm, inputs: &Inputs) -> Result<Job> {
        let len = i32::try_from(size_of_val(&inputs.first[..])).context("CUB is given less than 2 GiB")? / 4;
        let second = if inputs.second.is_empty() { std::ptr::null() } else { inputs.second.as_ptr() };
        let mut job = Job { cub: self, handle: std::ptr::null_mut() };
        // SAFETY: each input that is not empty has `len` words.
        check(unsafe {
            (self.open_job)(&mut job.handle, device as i32, algorithm as i32, len, inputs.first.as_ptr(), second)
        })?;
        Ok(job)
    }
}

/// One algorithm, with its inputs, its result and its scratch memory on the device.
pub struct Job {
    cub: &'static Cub,
    handle: *mut c_void,
}

impl Job {
    pub fn enqueue(&self) -> Result<()> {
        // SAFETY: the job is open.
        check(unsafe { (self.cub.enqueue_job)(self.handle) })
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: it takes nothing.
        check(unsafe { (self.cub.wait_for_jobs)() })
    }

    /// The first `len` words of the result.
    pub fn result(&self, len: usize) -> Result<Vec<u32>> {
        let mut words = vec![0; len];
        // SAFETY: there is room for `len` words, and CUDA refuses to read beyond the job's array.
        check(unsafe { (self.cub.read_result)(self.handle, words.as_mut_ptr(), len) })?;
        Ok(words)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // SAFETY: `open_job` always makes a job, and this is its last use.
        unsafe { (self.cub.close_job)(self.handle) }
    }
}

fn check(status: i32) -> Result<()> {
    ensure!(status == 0, "CUB failed with CUDA status {status}");
    Ok(())
}
