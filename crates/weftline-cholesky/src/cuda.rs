//! cuBLAS and cuSOLVER, through `cudarc`, which loads them at run time.

use std::ptr::null_mut;

use cudarc::cublas::sys::cublasDiagType_t::CUBLAS_DIAG_NON_UNIT as NON_UNIT;
use cudarc::cublas::sys::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as LOWER;
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N as PLAIN, CUBLAS_OP_T as TRANSPOSED};
use cudarc::cublas::sys::cublasSideMode_t::CUBLAS_SIDE_RIGHT as RIGHT;
use cudarc::cublas::sys::{self as blas, cublasHandle_t};
use cudarc::cusolver::sys::{self as solver, cusolverDnHandle_t, cusolverDnParams_t};
use cudarc::driver::result::{free_async, malloc_async, memcpy_dtod_async, memcpy_htod_async, memset_d8_async};
use cudarc::driver::sys::{CUstream, cuMemsetD2D32Async};
use weftline::NativeTask;

use crate::Result;
use crate::steps::{Call, Routine};

/// The width of the strips that [`Handles::solve`] works in.
const STRIP: usize = 256;

/// The libraries' state for one lane, tied to its stream. What has not been made yet is null.
pub struct Handles {
    /// The cuBLAS handle.
    pub blas: cublasHandle_t,
    solver: cusolverDnHandle_t,
    params: cusolverDnParams_t,
    stream: CUstream,
    /// The address and size of the device's scratch memory. Calls on one stream run in turn, so they can share it.
    workspace: (u64, usize),
    host_workspace: Vec<u8>,
}

// SAFETY: the libraries' handles may be used from any thread, one at a time.
unsafe impl Send for Handles {}

impl Handles {
    /// Those of the task's lane, made on first use.
    pub fn of<'a>(task: &'a mut NativeTask<'_>) -> Result<&'a mut Self> {
        let stream = task.cuda_stream()?.cast();
        task.per_lane(|| {
            let (blas, solver, params) = (null_mut(), null_mut(), null_mut());
            let mut made = Self { blas, solver, params, stream, workspace: (0, 0), host_workspace: Vec::new() };
            // SAFETY: the context is current, and the stream outlives its lane's values.
            unsafe {
                if !(blas::is_culib_present() && solver::is_culib_present()) {
                    return Err("cannot load cuBLAS and cuSOLVER; add their folder to LD_LIBRARY_PATH".into());
                }
                blas::cublasCreate_v2(&mut made.blas).result()?;
                blas::cublasSetStream_v2(made.blas, stream.cast()).result()?;
                solver::cusolverDnCreate(&mut made.solver).result()?;
                solver::cusolverDnSetStream(made.solver, stream.cast()).result()?;
                solver::cusolverDnCreateParams(&mut made.params).result()?;
            }
            Ok(made)
        })
    }

    /// # Safety
    /// `tile` is the device address of `width` × `width` elements, and `info` that of an `i32`.
    pub(crate) unsafe fn potrf(&mut self, width: usize, tile: u64, info: u64) -> Result<()> {
        let (lower, real) = (solver::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER, solver::cudaDataType::CUDA_R_64F);
        let (solver, params, n, tile) = (self.solver, self.params, width as i64, tile as *mut std::ffi::c_void);
        let (mut bytes, mut host_bytes) = (0, 0);
        // SAFETY: the caller's promise, and the workspaces are as large as cuSOLVER asks.
        #[rustfmt::skip]
        unsafe {
            solver::cusolverDnXpotrf_bufferSize(
                solver, params, lower, n, real, tile, n, real, &mut bytes, &mut host_bytes,
            ).result()?;
            self.reserve(bytes)?;
            self.host_workspace.resize(host_bytes.max(self.host_workspace.len()), 0);
            solver::cusolverDnXpotrf(
                solver, params, lower, n, real, tile, n, real,
                self.workspace.0 as _, bytes, self.host_workspace.as_mut_ptr().cast(), host_bytes, info as _,
            ).result()?;
        };
        Ok(())
    }

    /// # Safety
    /// These are the device addresses of matrices with the sizes that `call` gives.
    pub(crate) unsafe fn update(&mut self, call: Call, source: u64, target: u64) -> Result<()> {
        if call.routine == Routine::Trsm && call.columns.is_multiple_of(STRIP) {
            // SAFETY: the caller's promise.
            return unsafe { self.solve(call.rows, call.columns, source, target) };
        }
        let (s, target) = ((source as *const f64).wrapping_add(call.top), target as *mut f64);
        let t = s.wrapping_add(call.columns);
        let [rows, columns, pitch, depth] = [call.rows, call.columns, call.pitch, call.depth].map(|size| size as i32);
        // SAFETY: the caller's promise. cuBLAS reads the scalars before it returns.
        #[rustfmt::skip]
        let status = unsafe {
            match call.routine {
                Routine::Trsm => blas::cublasDtrsm_v2(
                    self.blas, RIGHT, LOWER, TRANSPOSED, NON_UNIT, rows, columns, &1.0, s, pitch, target, rows,
                ),
                Routine::Syrk => blas::cublasDsyrk_v2(
                    self.blas, LOWER, PLAIN, columns, depth, &-1.0, s, pitch, &1.0, target, rows,
                ),
                Routine::Gemm => blas::cublasDgemm_v2(
                    self.blas, PLAIN, TRANSPOSED, rows, columns, depth, &-1.0, t, pitch, s, pitch, &1.0, target, rows,
                ),
            }
        };
        Ok(status.result()?)
    }

    /// x ← x · triangle⁻ᵀ, faster than `trsm` because nearly all of it is `gemm`: the small blocks on the triangle's
    /// diagonal are inverted together, and each strip of x is multiplied by its own.
    ///
    /// # Safety
    /// `triangle` has `width` × `width` elements and `x` has `rows` × `width`. `width` is a multiple of [`STRIP`].
    #[rustfmt::skip]
    unsafe fn solve(&mut self, rows: usize, width: usize, triangle: u64, x: u64) -> Result<()> {
        const SIZE: usize = size_of::<f64>();
        let (strips, tile_bytes, strip_bytes) = (width / STRIP, width * width * SIZE, rows * STRIP * SIZE);
        self.reserve(tile_bytes + strip_bytes + 2 * strips * size_of::<u64>())?;
        let (inverses, copy) = (self.workspace.0, self.workspace.0 + tile_bytes as u64);
        let from_list = copy + strip_bytes as u64;
        let to_list = from_list + (strips * size_of::<u64>()) as u64;

        let at = |tile: u64, row: usize, column: usize| tile + ((column * width + row) * SIZE) as u64;
        let column = |index: usize| x + (index * rows * SIZE) as u64;
        let blocks = |tile| (0..width).step_by(STRIP).map(move |first| at(tile, first, first));
        let lists = Vec::from_iter(blocks(triangle).chain(blocks(inverses)));
        let (stream, handle, [m, pitch, strip]) = (self.stream, self.blas, [rows, width, STRIP].map(|n| n as i32));
        // SAFETY: the caller's promise, and the rest lies in the workspace. The driver has read `lists`, which is
        // pageable, when the copy returns.
        unsafe {
            // The identity: zeros, then the upper half of 1.0 down the diagonal.
            memset_d8_async(inverses, 0, tile_bytes, stream)?;
            let upper_half = (1f64.to_bits() >> 32) as u32;
            cuMemsetD2D32Async(inverses + 4, (width + 1) * SIZE, upper_half, 1, width, stream).result()?;
            memcpy_htod_async(from_list, &lists, stream)?;
            blas::cublasDtrsmBatched(
                handle, RIGHT, LOWER, TRANSPOSED, NON_UNIT, strip, strip,
                &1.0, from_list as _, pitch, to_list as _, pitch, strips as i32,
            ).result()?;

            for first in (0..width).step_by(STRIP) {
                memcpy_dtod_async(copy, column(first), strip_bytes, stream)?;
                blas::cublasDgemm_v2(
                    handle, PLAIN, PLAIN, m, strip, strip,
                    &1.0, copy as _, m, at(inverses, first, first) as _, pitch, &0.0, column(first) as _, m,
                ).result()?;
                // The updates of a solve that halves the triangle again and again: the last `span` solved columns are
                // taken from the next `span`.
                let solved = first + STRIP;
                let span = STRIP << (solved / STRIP).trailing_zeros();
                if solved < width {
                    blas::cublasDgemm_v2(
                        handle, PLAIN, TRANSPOSED, m, span.min(width - solved) as i32, span as i32,
                        &-1.0, column(solved - span) as _, m, at(triangle, solved, solved - span) as _, pitch,
                        &1.0, column(solved) as _, m,
                    ).result()?;
                }
            }
        }
        Ok(())
    }

    /// Rounds up, so that the workspace seldom grows again.
    fn reserve(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.workspace.1 {
            let bytes = bytes.next_power_of_two();
            self.free_workspace()?;
            // SAFETY: the stream is live, and the memory is used only on it.
            self.workspace = (unsafe { malloc_async(self.stream, bytes) }?, bytes);
        }
        Ok(())
    }

    fn free_workspace(&mut self) -> Result<()> {
        match std::mem::take(&mut self.workspace) {
            (0, _) => Ok(()),
            // SAFETY: it is freed once, behind the work that uses it.
            (address, _) => Ok(unsafe { free_async(address, self.stream) }?),
        }
    }
}

impl Drop for Handles {
    fn drop(&mut self) {
        // A lane's values are dropped with its context current and its work done. A failure now has nobody to tell.
        let _ = self.free_workspace();
        // SAFETY: each was made by its library, and is destroyed once.
        unsafe {
            if !self.params.is_null() {
                solver::cusolverDnDestroyParams(self.params);
            }
            if !self.solver.is_null() {
                solver::cusolverDnDestroy(self.solver);
            }
            if !self.blas.is_null() {
                blas::cublasDestroy_v2(self.blas);
            }
        }
    }
}
