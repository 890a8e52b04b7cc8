//! What weftline's examples share with one another and with its benchmarks, so that what is measured is what is shown.

#![allow(missing_docs, reason = "it is read as source, and has no stable API")]

pub mod cg;
pub mod heat;
pub mod matmul;
pub mod options;
pub mod picture;
pub mod shallow_water;
pub mod softmax;
pub mod transpose;
