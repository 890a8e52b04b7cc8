//! Reading and writing the variables of a kernel's source, in order with its launches.
//!
//! The planner knows only buffers. So each module with variables has a *token*: a buffer that no code touches, which its
//! launches declare that they read, and these commands that they write. It stays in host memory, where no eviction can
//! part it from its readers.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::access::Access;
use super::{Args, Buffer, Device, Element, Event, Kernel, Queue, Reads, Writes, label, refusal};
use crate::backend::{Module, Work, no_variables};
use crate::engine::lower::checker;
use crate::engine::{Action, BufferCore, Task};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Label;
use crate::ids::MemoryId;
use crate::plan::Mode;

/// The checker takes a margin off both ends of each of a launch's spans, so a token must be longer than two.
const TOKEN_BYTES: usize = 3 * checker::MARGIN;

/// A runtime's tokens, by the address of their module.
#[derive(Default)]
pub(super) struct Tokens(Mutex<FxHashMap<usize, Token>>);

struct Token {
    /// Keeps the address from passing to another module.
    module: Weak<dyn Module>,
    buffer: Arc<BufferCore>,
    /// The address of the variable that each byte stands for, so that one variable's poison is healed only by its own
    /// next write.
    variables: Vec<usize>,
}

impl Queue {
    /// Copies a range into a `__constant__` or `__device__` variable of `kernel`'s source, from its element `at`.
    ///
    /// It follows the earlier launches of all that source's kernels on this device, and the later ones follow it. If the
    /// range is poisoned they are skipped, until the variable is written again.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such variable; `OutOfBounds` if the range passes its end; `Unsupported` on a
    /// back end other than CUDA; and as for [`Kernel::build`] and [`copy`](Self::copy).
    #[track_caller]
    pub fn write_variable<A: Args, T: Element>(
        &self,
        kernel: &Kernel<A>,
        name: &str,
        at: usize,
        from: Reads<T>,
    ) -> Result<Event> {
        self.copy_variable(kernel, name, at, Access { mode: Mode::Read, ..from.0 }, label("write_variable"))
    }

    /// Fills a range from such a variable, from its element `at`. It is ordered as a write of the variable is.
    ///
    /// # Errors
    /// As for [`write_variable`](Self::write_variable).
    #[track_caller]
    pub fn read_variable<A: Args, T: Element>(
        &self,
        kernel: &Kernel<A>,
        name: &str,
        at: usize,
        to: Writes<T>,
    ) -> Result<Event> {
        self.copy_variable(kernel, name, at, Access { mode: Mode::Discard, ..to.0 }, label("read_variable"))
    }

    /// Copies into the variable if `range` is read, and otherwise out of it.
    fn copy_variable<A: Args>(
        &self,
        kernel: &Kernel<A>,
        name: &str,
        at: usize,
        range: Access,
        label: Label,
    ) -> Result<Event> {
        let (mut task, is_write, size) = (self.task(label)?, range.mode == Mode::Read, range.buffer.element_size);
        range.add_to(&mut task, self.engine())?;
        let refused = |error: Error| refusal(label, error.kind(), error);
        let module =
            kernel.built_for(self.device(), label)?.function.module.clone().ok_or_else(|| refused(no_variables()))?;
        let (variable, len) = (module.variable(name).map_err(refused)?, task.spans[0].range.len());
        let Some(offset) = at.checked_mul(size).filter(|offset| offset.saturating_add(len) <= variable.len()) else {
            let (count, bytes) = (len / size, variable.len());
            let message = format_args!(
                "{count} elements of {size} bytes from element {at} pass the end of {name:?}, which has {bytes} bytes"
            );
            return Err(refusal(label, ErrorKind::OutOfBounds, message));
        };
        if len == 0 {
            task.action = Action::Bring;
            return self.submit(&mut task);
        }

        let (token, byte) =
            self.device().with_token(&module, label, |token| (token.buffer.clone(), token.byte_for(variable.start)))?;
        // A read, too, must follow the launches, since they may write the variable.
        task.add_span(token, MemoryId::HOST, byte..byte + 1, if is_write { Mode::Discard } else { Mode::ReadWrite });
        task.work = Work::Native(Arc::new(move |lane| {
            let (inside, outside) = (variable.start + offset, lane.address(0).ok_or_else(no_variables)? as usize);
            let (from, to) = if is_write { (outside, inside) } else { (inside, outside) };
            // SAFETY: the range is the task's, the bytes lie within the variable, whose module this closure keeps, and
            // the token orders the variable's other users.
            unsafe { module.copy(lane.queue(), from, to, len) }
        }));
        self.submit(&mut task)
    }
}

impl Token {
    fn byte_for(&mut self, variable: usize) -> usize {
        let known = self.variables.iter().position(|known| *known == variable);
        self.variables.extend(Some(variable).filter(|_| known.is_none()));
        known.unwrap_or(self.variables.len() - 1) % TOKEN_BYTES
    }
}

impl Device {
    /// Orders a launch of one of `module`'s kernels with the commands on its variables. The span comes after those of
    /// the arguments, so the kernel is not given it.
    #[cold]
    pub(super) fn order_with_variables(&self, module: &Arc<dyn Module>, launch: &mut Task) -> Result<()> {
        let token = self.with_token(module, launch.label, |token| token.buffer.clone())?;
        launch.add_span(token, MemoryId::HOST, 0..TOKEN_BYTES, Mode::Read);
        Ok(())
    }

    fn with_token<R>(&self, module: &Arc<dyn Module>, label: Label, with: impl FnOnce(&mut Token) -> R) -> Result<R> {
        let (mut tokens, key) = (self.owner.2.0.lock(), Arc::as_ptr(module).addr());
        if let Some(token) = tokens.get_mut(&key) {
            return Ok(with(token));
        }
        let buffer =
            Buffer::from_slice(self.engine(), &[0u8; TOKEN_BYTES], label)?.named("(a source's variables)").core;
        tokens.retain(|_, token| token.module.strong_count() > 0);
        Ok(with(tokens.entry(key).or_insert(Token { module: Arc::downgrade(module), buffer, variables: Vec::new() })))
    }
}
