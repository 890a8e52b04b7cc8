//! Numbers in messages.

use std::fmt;

/// A number and a noun that agrees with it: "1 element", "2 elements".
pub(crate) struct Count(pub usize, pub &'static str);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

/// The article before a number as it is spoken: "an 8-byte value", "a 16-byte value".
pub(crate) fn article(mut number: usize) -> &'static str {
    while number >= 1000 {
        number /= 1000;
    }
    if matches!(number, 8 | 11 | 18 | 80..90 | 800..900) { "an" } else { "a" }
}
