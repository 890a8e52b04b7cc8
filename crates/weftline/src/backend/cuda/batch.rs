//! Runs of launches as reusable chains: graphs in which each node follows the one before.
//!
//! Making a chain costs several launches for each node. So a run is at first cut into pieces whose lengths are powers
//! of two, which few chains serve. A length gets a chain of its own once the cutting has cost about as much.

use std::ops::Range;

use smallvec::SmallVec;

use super::api::Handle;
use super::context::Primary;
use super::graph::Graph;
use super::launch::Encoder;
use super::module::Kernel;
use crate::backend::{Command, MAX_BATCH, Work};
use crate::error::Result;

/// Launching a chain costs less than one plain launch does, so even two pay.
const SHORTEST_CHAIN: usize = 2;

/// Where each chain's piece lies in the run. No two are equally long, and what follows the last is sent singly.
pub(super) type Pieces = SmallVec<[Range<usize>; 5]>;

/// One lane's chains, by their length. Every method needs the context to be current.
pub(super) struct Chains {
    chains: [Option<Graph>; MAX_BATCH + 1],
    times_cut: [u8; MAX_BATCH + 1],
}

impl Chains {
    pub fn new() -> Self {
        Self { chains: [const { None }; MAX_BATCH + 1], times_cut: [0; MAX_BATCH + 1] }
    }

    /// Makes chains hold the run, and sends nothing. `None` if they cannot.
    pub fn prepare(&mut self, primary: Primary, encoder: &mut Encoder, launches: &[Command]) -> Option<Pieces> {
        let can_chain = |command: &Command| match &command.work {
            Work::Launch(launch) => Kernel::of(&launch.function).is_ok_and(|kernel| !kernel.has_clusters),
            _ => false,
        };
        if launches.len() > MAX_BATCH || !launches.iter().all(can_chain) {
            return None;
        }
        let pieces = self.cut(launches.len());
        for piece in &pieces {
            let (slot, launches) = (&mut self.chains[piece.len()], &launches[piece.clone()]);
            let patched = slot.as_mut().is_some_and(|chain| {
                launches.iter().enumerate().all(|(index, launch)| chain.patch(encoder, index, launch).is_ok())
            });
            if !patched {
                *slot = Graph::new(primary, encoder, launches, |index| index.checked_sub(1)).ok();
                slot.as_ref()?;
            }
        }
        Some(pieces)
    }

    fn cut(&mut self, length: usize) -> Pieces {
        let times_cut = &mut self.times_cut[length];
        let is_common = usize::from(*times_cut) >= length / 2;
        *times_cut = times_cut.saturating_add(1);
        let (mut pieces, mut start) = (Pieces::new(), 0);
        while length - start >= SHORTEST_CHAIN {
            let end = if is_common { length } else { start + (1 << (length - start).ilog2()) };
            pieces.push(start..end);
            start = end;
        }
        pieces
    }

    /// # Safety
    /// As for [`Lane::enqueue`](crate::backend::Lane::enqueue), for the launches that `prepare` last put in this piece.
    pub unsafe fn launch(&self, piece: &Range<usize>, stream: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.chains[piece.len()].iter().try_for_each(|chain| unsafe { chain.launch(stream) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_never_share_a_chain_and_a_common_length_gets_its_own() {
        let mut chains = Chains::new();
        assert_eq!(chains.cut(63)[..], [0..32, 32..48, 48..56, 56..60, 60..62]);
        for length in 2..=MAX_BATCH {
            let pieces = chains.cut(length);
            assert!(pieces.windows(2).all(|pair| pair[0].end == pair[1].start && pair[0].len() > pair[1].len()));
            assert!(length - pieces.last().map_or(0, |piece| piece.end) < SHORTEST_CHAIN);
        }
        let later: Vec<_> = (0..300).map(|_| chains.cut(21).len()).collect();
        assert_eq!((later[0], &later[10..]), (2, &[1; 290][..]));
    }
}
