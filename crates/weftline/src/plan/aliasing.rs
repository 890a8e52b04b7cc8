//! Finding two spans of one task that overlap, where one is written.

use rustc_hash::FxHashMap;

use super::Span;
use super::range_map::RangeMap;

/// The numbers of two such spans, the earlier first.
pub(crate) fn find_clash<'a>(spans: impl Iterator<Item = (usize, &'a Span)>) -> Option<(usize, usize)> {
    // Until there is a clash, a byte has one writer or only readers, so its latest user stands for all.
    let (mut users, mut clash) = (FxHashMap::default(), None);
    for (index, span) in spans.filter(|(_, span)| !span.range.is_empty()) {
        let latest = users.entry(span.buffer).or_insert_with(|| RangeMap::new(0..usize::MAX, None));
        latest.update(&span.bytes(), |_, user| {
            if let Some((earlier, wrote)) = user.replace((index, span.mode.writes()))
                && (wrote || span.mode.writes())
            {
                clash.get_or_insert((earlier, index));
            }
        });
        if clash.is_some() {
            break;
        }
    }
    clash
}
