//! Commands as a CUDA graph that is instantiated once and then patched.

use std::sync::Arc;

use super::api::{Handle, call, get};
use super::constants::COOPERATIVE;
use super::context::Primary;
use super::copy::{copy_node, fill_node};
use super::kernel::Kernel;
use super::launch::{Encoded, Encoder};
use crate::backend::fault_records::RECORD_BYTES;
use crate::backend::{Command, Route, Work};
use crate::error::{Error, ErrorKind, Result};

/// Every method needs the context to be current. A patch changes only later launches, so none waits for the device.
pub(super) struct Graph {
    primary: Primary,
    executable: Handle,
    /// A patch names its node by this graph's.
    template: Handle,
    nodes: Vec<Node>,
}

#[derive(Default)]
struct Node {
    handle: Handle,
    /// What the executable graph now launches here.
    launch: Encoded,
    /// Keeps that function loaded, so that no other can come to have its handle.
    kernel: Option<Arc<Kernel>>,
    /// The template goes on naming the first.
    _first_kernel: Option<Arc<Kernel>>,
}

impl Graph {
    /// `after(i)` gives the earlier commands that command `i` follows. If it can fault, it reports into record `i` of
    /// those at the address `records`.
    pub fn new<I: IntoIterator<Item = usize>>(
        primary: Primary,
        encoder: &mut Encoder,
        commands: &[Command],
        records: usize,
        after: impl Fn(usize) -> I,
    ) -> Result<Self> {
        let api = primary.api;
        // SAFETY: there are no flags.
        let template = unsafe { get!(api.cuGraphCreate(0)) }?;
        let mut graph = Self { primary, executable: Handle::NULL, template, nodes: Vec::with_capacity(commands.len()) };
        let mut earlier = Vec::new();
        for (index, command) in commands.iter().enumerate() {
            earlier.clear();
            earlier.extend(after(index).into_iter().filter_map(|before| Some(graph.nodes.get(before)?.handle)));
            // The driver refuses an edge that is given twice.
            earlier.sort_unstable_by_key(|handle| handle.0);
            earlier.dedup();
            let node = graph.add(encoder, command, records + index * RECORD_BYTES, &earlier)?;
            graph.nodes.push(node);
        }
        // SAFETY: the template is whole.
        graph.executable = unsafe { get!(api.cuGraphInstantiateWithFlags(template, 0)) }?;
        Ok(graph)
    }

    fn add(&self, encoder: &mut Encoder, command: &Command, record: usize, earlier: &[Handle]) -> Result<Node> {
        let (api, context, template, count) = (self.primary.api, self.primary.handle, self.template, earlier.len());
        let after = if count == 0 { std::ptr::null() } else { earlier.as_ptr() };
        let mut node = Node::default();
        // SAFETY: the earlier nodes are the template's, and the driver copies each description before it returns.
        node.handle = unsafe {
            match (&command.work, &command.regions[..]) {
                (Work::Launch(_), _) => {
                    let kernel = Some(encoder.encode(command, record)?.clone());
                    let handle = get!(api.cuGraphAddKernelNode_v2(template, after, count, &encoder.node()))?;
                    if encoder.encoded.is_cooperative {
                        call!(api.cuGraphKernelNodeSetAttribute(handle, COOPERATIVE, &[1, 0, 0, 0, 0, 0, 0, 0]))?;
                    }
                    node = Node {
                        handle,
                        launch: std::mem::take(&mut encoder.encoded),
                        _first_kernel: kernel.clone(),
                        kernel,
                    };
                    handle
                }
                (Work::Fill(pattern), [to]) => {
                    get!(api.cuGraphAddMemsetNode(template, after, count, &fill_node(pattern, to), context))?
                }
                (Work::Copy(Route::Within), [from, to]) => {
                    get!(api.cuGraphAddMemcpyNode(template, after, count, &copy_node(from, to), context))?
                }
                _ => return Err(has_no_node()),
            }
        };
        Ok(node)
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Makes node `index` do `command`, which is of the same kind. After an error the graph must not be launched.
    #[inline]
    pub fn patch(&mut self, encoder: &mut Encoder, index: usize, command: &Command, records: usize) -> Result<()> {
        let (api, context, executable) = (self.primary.api, self.primary.handle, self.executable);
        let node = self.nodes.get_mut(index).ok_or_else(has_no_node)?;
        // SAFETY: the node is the template's, and the driver copies each description before it returns.
        unsafe {
            match (&command.work, &command.regions[..]) {
                (Work::Launch(_), _) => {
                    let kernel = encoder.encode(command, records + index * RECORD_BYTES)?;
                    if encoder.encoded != node.launch {
                        call!(api.cuGraphExecKernelNodeSetParams_v2(executable, node.handle, &encoder.node()))?;
                        std::mem::swap(&mut node.launch, &mut encoder.encoded);
                        if !node.kernel.as_ref().is_some_and(|held| Arc::ptr_eq(held, kernel)) {
                            node.kernel = Some(kernel.clone());
                        }
                    }
                    Ok(())
                }
                (Work::Fill(pattern), [to]) => {
                    call!(api.cuGraphExecMemsetNodeSetParams(executable, node.handle, &fill_node(pattern, to), context))
                }
                (Work::Copy(Route::Within), [from, to]) => {
                    call!(api.cuGraphExecMemcpyNodeSetParams(executable, node.handle, &copy_node(from, to), context))
                }
                _ => Err(has_no_node()),
            }
        }
    }

    /// Does ahead of time what makes a graph's first launch ten times as dear as the next. `stream` is live.
    pub fn upload(&self, stream: Handle) {
        // SAFETY: it runs nothing. If it is refused, the first launch does the same.
        unsafe { self.primary.api.cuGraphUpload(self.executable, stream) };
    }

    /// # Safety
    /// As for [`Lane::enqueue`](crate::backend::Lane::enqueue), for the command of each node.
    #[inline]
    pub unsafe fn launch(&self, stream: Handle) -> Result<()> {
        let api = self.primary.api;
        // SAFETY: the caller's promise.
        unsafe { call!(api.cuGraphLaunch(self.executable, stream)) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let (api, _current) = (self.primary.api, self.primary.enter());
        // SAFETY: this owns both. The driver frees a graph that is running when it has ended.
        unsafe {
            if self.executable != Handle::NULL {
                api.cuGraphExecDestroy(self.executable);
            }
            api.cuGraphDestroy(self.template);
        }
    }
}

#[cold]
fn has_no_node() -> Error {
    Error::new(ErrorKind::Unsupported, "a CUDA graph has no node for this command")
}
