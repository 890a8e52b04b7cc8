//! For working beside other libraries and languages: memory that is [imported](crate::Queue::import) from them or
//! [lent](crate::Queue::lend) to them, and what a language binding needs.

mod import;
mod loan;
mod stream;

pub use self::loan::Loan;
pub use self::stream::CudaStream;
pub use super::dynamic::AnyParam;
pub use crate::caller::CallSite;
