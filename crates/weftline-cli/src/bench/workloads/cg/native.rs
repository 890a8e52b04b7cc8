//! The hand-written kernels, launched through weftline.

use weftline::{Buffer, Device, Graph, Grid, Kernel, Queue, Reads, Result, Runtime, Writes};

use weftline_examples::cg::{self, ROUND, RUNNING, State, System};

use super::kernels::{self, CUDA, GROUP, OPENCL, SCALAR_GROUP};

type In = Reads<f64>;
type Out = Writes<f64>;
type Multiply = (u32, Reads<u32>, Reads<u32>, In, In, Out, Out);
type Scalar = (u32, In, Writes<State>);
type Advance = (u32, Reads<State>, In, In, In, Out, Out, Out);
type Turn = (u32, Reads<State>, In, In, Out);

pub struct Solver<'a> {
    system: &'a System,
    queue: Queue,
    multiply: Kernel<Multiply>,
    step_length: Kernel<Scalar>,
    advance: Kernel<Advance>,
    conclude: Kernel<Scalar>,
    turn: Kernel<Turn>,
    row_starts: Buffer<u32>,
    columns: Buffer<u32>,
    values: Buffer<f64>,
    inverse: Buffer<f64>,
    x: Buffer<f64>,
    r: Buffer<f64>,
    p: Buffer<f64>,
    q: Buffer<f64>,
    pq: Buffer<f64>,
    sums: Buffer<f64>,
    state: Buffer<State>,
}

fn kernel<A: weftline::Args>(name: &str) -> Kernel<A> {
    Kernel::new(name).opencl(OPENCL).cuda(CUDA)
}

impl<'a> Solver<'a> {
    pub fn new(runtime: &Runtime, device: &Device, system: &'a System) -> Result<Self> {
        let (rows, groups) = (system.rows(), kernels::groups(system.rows()));
        Ok(Self {
            system,
            queue: device.new_queue(),
            multiply: kernel::<Multiply>("multiply")
                .host(|_, (_, starts, columns, values, p, q, pq)| kernels::multiply(starts, columns, values, p, q, pq)),
            step_length: kernel::<Scalar>("step_length")
                .host(|_, (_, pq, state)| kernels::step_length(pq, &mut state[0])),
            advance: kernel::<Advance>("advance").host(|_, (_, state, inverse, p, q, x, r, sums)| {
                kernels::advance(&state[0], inverse, p, q, x, r, sums)
            }),
            conclude: kernel::<Scalar>("conclude").host(|_, (_, sums, state)| kernels::conclude(sums, &mut state[0])),
            turn: kernel::<Turn>("turn").host(|_, (_, state, inverse, r, p)| kernels::turn(&state[0], inverse, r, p)),
            row_starts: runtime.buffer_from(&system.row_starts)?.named("row starts"),
            columns: runtime.buffer_from(&system.columns)?.named("columns"),
            values: runtime.buffer_from(&system.values)?.named("values"),
            inverse: runtime.buffer_from(&system.inverse_diagonal)?.named("inverse diagonal"),
            x: runtime.zeros(rows)?.named("x"),
            r: runtime.zeros(rows)?.named("r"),
            p: runtime.zeros(rows)?.named("p"),
            q: runtime.zeros(rows)?.named("q"),
            pq: runtime.zeros(groups)?.named("partial p·q"),
            sums: runtime.zeros(2 * groups)?.named("partial r·z and r·r"),
            state: runtime.zeros(1)?.named("state"),
        })
    }

    /// Starts again from x = 0.
    pub fn reset(&self, most_iterations: u32) -> Result<()> {
        let (state, p) = cg::start(self.system, most_iterations);
        self.queue.fill(self.x.discard_write(..), 0.0)?;
        self.queue.upload(&self.system.b, self.r.discard_write(..))?;
        self.queue.upload(&p, self.p.discard_write(..))?;
        self.queue.upload(&[state], self.state.discard_write(..))?;
        self.queue.wait()
    }

    /// Records a round, for `solve` to replay.
    pub fn record(&self) -> Result<Graph> {
        self.queue.record(|queue| self.round(queue))
    }

    /// Iterates until the device says that it has stopped, and returns its scalars and x.
    pub fn solve(&self, recorded: Option<&Graph>) -> Result<(State, Vec<f64>)> {
        let mut earlier_look = None;
        loop {
            match recorded {
                Some(round) => drop(round.replay()?),
                None => self.round(&self.queue)?,
            }
            // The host waits for the status of the round before, so the device always has a round to work on.
            if let Some(look) = earlier_look.replace(self.state.host_read_async(..)) {
                let state = look.wait()?[0];
                if state.status != RUNNING {
                    let x = self.x.to_vec()?;
                    self.queue.wait()?;
                    return Ok((state, x));
                }
            }
        }
    }

    fn round(&self, queue: &Queue) -> Result<()> {
        (0..ROUND).try_for_each(|_| self.iteration(queue))
    }

    fn iteration(&self, queue: &Queue) -> Result<()> {
        let Self { row_starts, columns, values, inverse, x, r, p, q, pq, sums, state, .. } = self;
        let (rows, groups) = (x.len() as u32, pq.len() as u32);
        let vectors = Grid::new([pq.len() * GROUP]).group([GROUP]);
        let scalars = Grid::new([SCALAR_GROUP]).group([SCALAR_GROUP]);
        // SAFETY: each kernel stays below `rows` and `groups`, the matrix's indices were checked when it was built, and
        // no two work-items write the same element.
        unsafe {
            #[rustfmt::skip]
            queue.launch(&self.multiply, vectors, (
                rows, row_starts.read(..), columns.read(..), values.read(..), p.read(..),
                q.discard_write(..), pq.discard_write(..),
            ))?;
            queue.launch(&self.step_length, scalars, (groups, pq.read(..), state.read_write(..)))?;
            #[rustfmt::skip]
            queue.launch(&self.advance, vectors, (
                rows, state.read(..), inverse.read(..), p.read(..), q.read(..),
                x.read_write(..), r.read_write(..), sums.discard_write(..),
            ))?;
            queue.launch(&self.conclude, scalars, (groups, sums.read(..), state.read_write(..)))?;
            queue.launch(
                &self.turn,
                vectors,
                (rows, state.read(..), inverse.read(..), r.read(..), p.read_write(..)),
            )?;
        }
        Ok(())
    }
}
