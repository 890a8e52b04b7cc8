//! A checked command, ready to be planned any number of times.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::BufferCore;
use crate::backend::Work;
use crate::exec::{Label, Tally};
use crate::ids::{MemoryId, OpId};
use crate::plan::{Mode, Part, Purpose, Request, Span, Strided};

/// The current bytes of a `Param`.
pub(crate) type ParamCell = Mutex<SmallVec<[u8; 16]>>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Action {
    /// Does its work on its spans.
    Run,
    /// Only brings its spans to the device, and so holds back nothing that comes later.
    Bring,
    /// Follows its queue's earlier work, and these.
    Barrier(Vec<OpId>),
}

pub(crate) struct Task {
    pub action: Action,
    /// The host is 0.
    pub device: usize,
    pub work: Work,
    pub spans: SmallVec<[Span; 8]>,
    /// If there are any, the bytes of its spans that a fused launch really uses.
    pub parts: Vec<Part>,
    /// One for each span, which it keeps alive.
    pub buffers: SmallVec<[Arc<BufferCore>; 8]>,
    /// Bytes at both ends of each span that the work is not told of.
    pub margin: usize,
    /// Where among a launch's values each `Param` lies.
    pub params: Vec<(Range<usize>, Arc<ParamCell>)>,
    /// In a recording, the call of a Rust kernel that it launches. Only fusion looks at it.
    pub call: Option<Arc<dyn Any + Send + Sync>>,
    pub tally: Tally,
    pub label: Label,
}

impl Task {
    #[inline]
    pub fn new(device: usize, label: Label) -> Self {
        Self {
            action: Action::Run,
            device,
            work: Work::Nothing,
            spans: SmallVec::new(),
            parts: Vec::new(),
            buffers: SmallVec::new(),
            margin: 0,
            params: Vec::new(),
            call: None,
            tally: Tally::Nothing,
            label,
        }
    }

    #[inline]
    pub fn add_span(&mut self, buffer: Arc<BufferCore>, memory: MemoryId, range: Range<usize>, mode: Mode) {
        self.spans.push(Span::new(buffer.id, memory, range, mode));
        self.buffers.push(buffer);
    }

    /// The work is given one region for the box, from its first byte to its last, laid out as the buffer is. Only the
    /// box's own bytes are read, written, moved or ordered: the work must leave those between its rows alone.
    pub fn add_strided(&mut self, buffer: Arc<BufferCore>, memory: MemoryId, shape: Strided, mode: Mode) {
        self.spans.push(Span::strided(buffer.id, memory, shape, mode));
        self.buffers.push(buffer);
    }

    #[inline]
    pub(super) fn request(&self) -> Request<'_> {
        let purpose = if self.device == 0 { Purpose::HostTask } else { Purpose::Task };
        Request { spans: &self.spans, parts: &self.parts, purpose }
    }

    /// Whether other tasks may use some bytes of this span meanwhile.
    #[inline]
    pub(super) fn has_gaps(&self, span: usize) -> bool {
        let whole = &self.spans[span];
        whole.shape.is_some() || self.parts.iter().any(|part| part.span == span && part.bytes != whole.bytes())
    }
}
