//! Why a call was refused: the code for the caller, and the reason for the log.

use crate::sys::CL_SUCCESS;

#[derive(Debug)]
pub struct Refusal {
    pub code: i32,
    pub reason: String,
}

pub type Result<T = ()> = std::result::Result<T, Refusal>;

/// Makes a [`Refusal`] from a code and a format string.
macro_rules! refusal {
    ($code:expr, $($reason:tt)+) => {
        $crate::refusal::Refusal { code: $code, reason: format!($($reason)+) }
    };
}

/// Returns a [`Refusal`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($refusal:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::refusal::refusal!($($refusal)+));
        }
    };
}

pub(crate) use {refusal, require};

/// Passes on the driver's answer to a request.
#[inline]
pub fn driver_status(code: i32, request: impl std::fmt::Display) -> Result {
    require!(code == CL_SUCCESS, code, "the driver refused {request}");
    Ok(())
}
