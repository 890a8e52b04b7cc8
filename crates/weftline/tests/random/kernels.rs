//! [`Function`](crate::program::Function)'s kernels, for every back end.

use weftline::{Args, Kernel, Reads, Writes};

type R = Reads<u32>;
type W = Writes<u32>;

/// The last argument of each is its [`alignment_masks`].
pub struct Kernels {
    pub bump: Kernel<(W, u32, u32)>,
    /// Its second number is the length.
    pub reverse: Kernel<(R, W, u32, u32, u32)>,
    pub mix: Kernel<(R, R, W, u32, u32)>,
    pub split: Kernel<(R, W, W, u32, u32)>,
}

impl Kernels {
    pub fn new() -> Self {
        Self {
            bump: device_code::<(W, u32, u32)>("bump", "W a, U n", "a[i] = 3 * a[i] + n + OFF(a, 0);")
                .host(|_, (a, n, masks)| bump(a, n, masks)),
            reverse: device_code::<(R, W, u32, u32, u32)>(
                "reverse",
                "R a, W b, U n, U len",
                "b[i] = a[len - 1 - i] + n + OFF(a, 0) + OFF(b, 1);",
            )
            .host(|_, (a, b, n, _, masks)| reverse(a, b, n, masks)),
            mix: device_code::<(R, R, W, u32, u32)>(
                "blend",
                "R a, R b, W c, U n",
                "c[i] = 5 * c[i] + (a[i] ^ b[i]) + n + OFF(a, 0) + OFF(b, 1) + OFF(c, 2);",
            )
            .host(|_, (a, b, c, n, masks)| mix(a, b, c, n, masks)),
            split: device_code::<(R, W, W, u32, u32)>(
                "split",
                "R a, W b, W c, U n",
                "b[i] = a[i] + c[i] + n + OFF(a, 0) + OFF(b, 1) + OFF(c, 2); c[i] = 7 * c[i] + 1;",
            )
            .host(|_, (a, b, c, n, masks)| split(a, b, c, n, masks)),
        }
    }
}

/// A byte for each range that starts at one of these offsets: the low bits of its address that must be zero.
pub fn alignment_masks(offsets: impl DoubleEndedIterator<Item = usize>) -> u32 {
    offsets.rev().fold(0, |masks, offset| masks << 8 | ((1 << (offset | 128).trailing_zeros()) - 1))
}

/// Device code cannot panic, so it adds the bits that are `OFF` to its result.
fn assert_aligned(ranges: &[&[u32]], masks: u32) {
    for (range, mask) in ranges.iter().zip(masks.to_le_bytes()).filter(|(range, _)| !range.is_empty()) {
        assert_eq!(range.as_ptr().addr() & usize::from(mask), 0, "a range is less aligned than its offset");
    }
}

fn device_code<A: Args>(name: &str, parameters: &str, body: &str) -> Kernel<A> {
    let parameters = format!("{parameters}, U masks");
    let off = "#define OFF(range, index) ((U)(size_t)range & masks >> 8 * index & 127)";
    let types = |space| format!("{off}\n#define U unsigned int\n#define W {space} U*\n#define R {space} const U*\n");
    let opencl = format!("kernel void {name}({parameters}) {{ U i = get_global_id(0); {body} }}");
    let cuda = format!(
        r#"extern "C" __global__ void {name}({parameters}) {{ U i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}"#
    );
    Kernel::new(name).opencl(&(types("global") + &opencl)).cuda(&(types("") + &cuda))
}

pub fn bump(a: &mut [u32], n: u32, masks: u32) {
    assert_aligned(&[a], masks);
    for a in a {
        *a = a.wrapping_mul(3).wrapping_add(n);
    }
}

pub fn reverse(a: &[u32], b: &mut [u32], n: u32, masks: u32) {
    assert_aligned(&[a, b], masks);
    for i in 0..b.len() {
        b[i] = a[a.len() - 1 - i].wrapping_add(n);
    }
}

pub fn mix(a: &[u32], b: &[u32], c: &mut [u32], n: u32, masks: u32) {
    assert_aligned(&[a, b, c], masks);
    for i in 0..c.len() {
        c[i] = c[i].wrapping_mul(5).wrapping_add(a[i] ^ b[i]).wrapping_add(n);
    }
}

pub fn split(a: &[u32], b: &mut [u32], c: &mut [u32], n: u32, masks: u32) {
    assert_aligned(&[a, b, c], masks);
    for i in 0..c.len() {
        b[i] = a[i].wrapping_add(c[i]).wrapping_add(n);
        c[i] = c[i].wrapping_mul(7).wrapping_add(1);
    }
}
