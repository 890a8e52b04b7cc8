//! Compiles the C programs in `tests/c` with clang, and runs them on PoCL.

mod autotuner;
mod building;
mod cases;
mod errors;
mod install;
mod support;
