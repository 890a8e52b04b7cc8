//! From calls of Rust kernels to the engine's tasks.
//!
//! A [`Call`] is checked once (`check`). If it must be shared between devices, or does not fit its own, it is cut along
//! its first dimension into smaller calls, and a reduction that takes several launches gains calls that fold its leaves
//! (`cut`). Each call is then one launch: `form` chooses how its items are shared out, `bind` lays out its arguments, and
//! `build` finds its code. A recording's calls may first be joined into fewer launches (`fuse`).

mod bind;
mod build;
mod call;
mod check;
mod cut;
mod form;
mod fuse;
mod host;
mod instance;
mod launch;
mod window;

pub(crate) use self::call::{Arguments, Boundary, Bytes, Call, Given};
pub(crate) use self::check::{check, check_window};
pub(crate) use self::cut::{Share, Shares, cut, is_one_launch};
pub(crate) use self::fuse::fuse;
pub(crate) use self::host::{Chunk, HostLoop, Operand, raise};
pub(crate) use self::instance::{Fold, Instance, Signature};
pub(crate) use self::launch::{source, task};
pub(crate) use self::window::{Window, aligned};
use crate::error::{Error, ErrorKind};
use crate::exec::Label;

#[cold]
fn refusal(label: Label, kind: ErrorKind, message: impl std::fmt::Display) -> Error {
    Error::new(kind, format!("`{}`: {message}", label.name)).at(label.caller)
}
