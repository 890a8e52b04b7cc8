//! Runs of launches as reusable chains: graphs in which each node follows the one before.
//!
//! Making a chain costs several launches for each node, and giving a node another kernel costs far more than giving it
//! other arguments. So a run is at first cut into pieces whose lengths are powers of two, which a few general chains
//! serve. Until pieces of a length have come often enough to have paid for its chain, they are sent launch by launch.
//! A sequence of kernels that keeps coming, as a piece or as a whole run, earns a chain of its own.

use std::hash::Hasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use super::api::Handle;
use super::context::Primary;
use super::graph::Graph;
use super::kernel::Kernel;
use super::launch::Encoder;
use crate::backend::fault_records::RECORD_BYTES;
use crate::backend::{Command, MAX_BATCH, Work};
use crate::error::Result;
use crate::optimisations::Optimisations;

/// Launching a chain costs less than one plain launch does, so even two pay.
const SHORTEST_CHAIN: usize = 2;
/// The launches that a chain must save to pay for the part of its making that does not grow with its length. That is
/// mostly small, but the first chain of a process takes 450 µs.
const FIXED_COST_IN_LAUNCHES: usize = 96;
/// The nodes of all earned chains together, and the sequences that are counted, before it all starts afresh.
const MAX_EARNED_NODES: usize = 4096;
const MAX_SEQUENCES: usize = 4096;

/// How often a piece must come before doing without a chain for it has cost about as much as making one does, which takes
/// a fixed time and some more for each node.
fn sightings_to_pay(length: usize) -> usize {
    3 + FIXED_COST_IN_LAUNCHES / length
}

/// Names a chain. Sequences whose hashes collide merely share one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    length: usize,
    /// `None` for the general chain of that length.
    kernels: Option<u64>,
}

/// Part of a run, and the chain that holds it. No two pieces of a run are equally long, so none share a chain.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Piece {
    pub launches: Range<usize>,
    /// `None` if its launches are sent one by one.
    chain: Option<Key>,
}

impl Piece {
    /// Where its fault records start among the lane's. That depends only on its length, so a chain's nodes keep theirs,
    /// and the pieces of a run share none. Record 0 is left for the launch that follows the last piece.
    pub fn first_record(&self) -> usize {
        if self.launches.len().is_power_of_two() { self.launches.len() } else { 0 }
    }
}

/// One launch may be left after the last, and is sent on its own.
pub(super) type Pieces = SmallVec<[Piece; 5]>;

fn new_chain(primary: Primary, encoder: &mut Encoder, launches: &[Command], records: usize) -> Option<Graph> {
    Graph::new(primary, encoder, launches, records, |index| index.checked_sub(1)).ok()
}

/// One lane's chains. Every method needs the context to be current.
#[derive(Default)]
pub(super) struct Chains {
    chains: FxHashMap<Key, Graph>,
    /// How often each sequence has come; `usize::MAX` once it has earned a chain.
    sightings: FxHashMap<Key, usize>,
    earned_nodes: usize,
    /// No sequence ever earns a chain.
    only_general: bool,
    /// General chains are made before they have paid, behind full batches.
    makes_spares: bool,
}

impl Chains {
    pub fn new() -> Self {
        let Optimisations { cuda_sequences, spare_graphs, .. } = Optimisations::for_backend();
        Self { only_general: !cuda_sequences, makes_spares: spare_graphs, ..Self::default() }
    }

    /// Makes chains hold the run, and sends nothing. `None` if they cannot. `records` is the address of the lane's
    /// fault records, if any launch takes one.
    pub fn prepare(
        &mut self,
        (primary, stream): (Primary, Handle),
        encoder: &mut Encoder,
        launches: &[Command],
        records: usize,
    ) -> Option<Pieces> {
        let identify = |command: &Command| match &command.work {
            Work::Launch(launch)
                if !launch.geometry.is_cooperative
                    && Kernel::of(&launch.function).is_ok_and(|kernel| !kernel.has_clusters) =>
            {
                Some(Arc::as_ptr(&launch.function).addr())
            }
            _ => None,
        };
        let kernels: SmallVec<[usize; MAX_BATCH]> = launches.iter().map(identify).collect::<Option<_>>()?;
        let pieces = self.cut(&kernels);
        // A full batch keeps the device busy for a while, which is the time to make one of the shorter general chains
        // that the end of this burst, and later bursts of other lengths, will want.
        if matches!(pieces[..], [Piece { chain: Some(Key { length: MAX_BATCH, .. }), .. }])
            && let Some(key) = self.next_spare()
            && let Some(chain) =
                new_chain(primary, encoder, &launches[..key.length], records + key.length * RECORD_BYTES)
        {
            chain.upload(stream);
            self.chains.insert(key, chain);
        }
        for piece in &pieces {
            let Some(key) = piece.chain else { continue };
            let launches = &launches[piece.launches.clone()];
            let records = records + piece.first_record() * RECORD_BYTES;
            let patched = self.chains.get_mut(&key).is_some_and(|chain| {
                launches.iter().enumerate().all(|(index, launch)| chain.patch(encoder, index, launch, records).is_ok())
            });
            if !patched {
                self.chains.remove(&key);
                self.chains.insert(key, new_chain(primary, encoder, launches, records)?);
            }
        }
        Some(pieces)
    }

    /// The shortest general chain that has not paid yet, if it is missing. From now on it counts as having paid.
    fn next_spare(&mut self) -> Option<Key> {
        let mut general =
            (SHORTEST_CHAIN.ilog2()..MAX_BATCH.ilog2()).map(|log| Key { length: 1 << log, kernels: None });
        let key = general.find(|key| self.makes_spares && self.sightings.get(key) != Some(&usize::MAX))?;
        self.sightings.insert(key, usize::MAX);
        (!self.chains.contains_key(&key)).then_some(key)
    }

    fn forget_if_full(&mut self) {
        if self.sightings.len() >= MAX_SEQUENCES {
            self.chains.retain(|key, _| key.kernels.is_none());
            self.sightings.retain(|key, _| key.kernels.is_none());
            self.earned_nodes = 0;
        }
    }

    fn cut(&mut self, kernels: &[usize]) -> Pieces {
        self.forget_if_full();
        let (mut pieces, mut start, length) = (Pieces::new(), 0, kernels.len());
        // A whole run saves only the launches of its pieces, so it must come more often than they.
        if let Some(chain) =
            (!length.is_power_of_two()).then(|| self.earned(kernels, 2 * length + sightings_to_pay(length))).flatten()
        {
            pieces.push(Piece { launches: 0..length, chain: Some(chain) });
            return pieces;
        }
        while length - start >= SHORTEST_CHAIN {
            let launches = start..start + (1 << (length - start).ilog2());
            start = launches.end;
            let own = self.earned(&kernels[launches.clone()], sightings_to_pay(launches.len()));
            pieces.push(Piece { chain: own.or_else(|| self.general(launches.len())), launches });
        }
        pieces
    }

    /// Counts a piece that has no chain of its own, and gives the general one once that is worth making.
    fn general(&mut self, length: usize) -> Option<Key> {
        let key = Key { length, kernels: None };
        let sightings = self.sightings.entry(key).or_default();
        *sightings = sightings.saturating_add(1);
        (*sightings > sightings_to_pay(length)).then_some(key)
    }

    /// Counts a sighting, and gives the sequence's own chain if it has come more than `often` times.
    fn earned(&mut self, kernels: &[usize], often: usize) -> Option<Key> {
        if self.only_general {
            return None;
        }
        let mut hasher = FxHasher::default();
        kernels.iter().for_each(|kernel| hasher.write_usize(*kernel));
        let key = Key { length: kernels.len(), kernels: Some(hasher.finish()) };
        let sightings = self.sightings.entry(key).or_default();
        *sightings = sightings.saturating_add(1);
        if *sightings != usize::MAX && *sightings > often && self.earned_nodes + key.length <= MAX_EARNED_NODES {
            *sightings = usize::MAX;
            self.earned_nodes += key.length;
        }
        (*sightings == usize::MAX).then_some(key)
    }

    /// Launches the piece's chain, if it has one.
    ///
    /// # Safety
    /// As for [`Lane::enqueue`](crate::backend::Lane::enqueue), for the launches that `prepare` last put in this piece.
    pub unsafe fn launch(&self, piece: &Piece, stream: Handle) -> Option<Result<()>> {
        // SAFETY: the caller's promise.
        piece.chain.map(|key| unsafe { self.chains[&key].launch(stream) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each piece, and whether its chain is its own, if it has one.
    fn shape(pieces: &Pieces) -> Vec<(Range<usize>, Option<bool>)> {
        pieces.iter().map(|piece| (piece.launches.clone(), piece.chain.map(|key| key.kernels.is_some()))).collect()
    }

    #[test]
    fn the_pieces_of_a_run_cover_it_and_never_share_a_chain() {
        for length in 2..=MAX_BATCH {
            let pieces = Chains::default().cut(&vec![1; length]);
            let follow = |pair: &[Piece]| {
                pair[0].launches.end == pair[1].launches.start && pair[0].launches.len() > pair[1].launches.len()
            };
            assert!(pieces[0].launches.start == 0 && pieces.windows(2).all(follow));
            assert!(length - pieces[pieces.len() - 1].launches.end < SHORTEST_CHAIN);
        }
    }

    #[test]
    fn a_sequence_that_keeps_coming_earns_chains_for_its_pieces_and_then_for_the_whole() {
        let (mut chains, run) = (Chains::default(), [1, 2, 3].repeat(7));
        let shapes: Vec<_> = (0..60).map(|_| shape(&chains.cut(&run))).collect();
        assert_eq!(shapes[sightings_to_pay(16) - 1], [(0..16, None), (16..20, None)]);
        assert_eq!(shapes[sightings_to_pay(16)], [(0..16, Some(true)), (16..20, None)]);
        assert_eq!(shapes[sightings_to_pay(4)], [(0..16, Some(true)), (16..20, Some(true))]);
        assert_eq!(shapes[59], [(0..21, Some(true))]);
        // Another sequence comes on top of the pieces that had no chain, which pays for the general ones.
        assert_eq!(shape(&chains.cut(&[3, 2, 1].repeat(7))), [(0..16, Some(false)), (16..20, Some(false))]);
    }

    #[test]
    fn each_spare_chain_is_asked_for_once_and_then_serves_the_first_piece_of_its_length() {
        let mut chains = Chains { makes_spares: true, ..Chains::default() };
        let lengths: Vec<_> = std::iter::from_fn(|| chains.next_spare()).map(|key| key.length).collect();
        assert_eq!(lengths, [2, 4, 8, 16, 32]);
        assert_eq!(shape(&chains.cut(&[1; 10])), [(0..8, Some(false)), (8..10, Some(false))]);
        assert_eq!(Chains::default().next_spare(), None);
    }

    #[test]
    fn random_sequences_take_bounded_room() {
        let (mut chains, mut random) = (Chains::default(), fastrand::Rng::with_seed(1));
        for _ in 0..20_000 {
            chains.cut(&(0..random.usize(2..=MAX_BATCH)).map(|_| random.usize(..3)).collect::<Vec<_>>());
            assert!(chains.sightings.len() < MAX_SEQUENCES + 8 && chains.earned_nodes <= MAX_EARNED_NODES);
        }
    }
}
