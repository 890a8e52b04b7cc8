//! A softmax over each row.

use weftline::prelude::*;

/// The greatest score is taken off first, so that no power overflows.
#[kernel]
pub fn softmax(group: &mut Group<256>, at: At<1>, scores: Table<f32, 2>, shares: &mut Row<f32>) {
    let scores = scores.row(at[0]);
    let greatest = group.max(scores.len(), |i| scores[i]);
    let total = group.sum(scores.len(), |i| (scores[i] - greatest).exp());
    group.each(shares, |i, share| *share = (scores[i] - greatest).exp() / total);
}
