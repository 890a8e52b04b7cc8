//! [`Function`](crate::program::Function)'s kernels, for every back end.

use weftline::{Args, Kernel, Reads, Writes};

type R = Reads<u32>;
type W = Writes<u32>;

pub struct Kernels {
    pub bump: Kernel<(W, u32)>,
    /// Its last argument is the length.
    pub reverse: Kernel<(R, W, u32, u32)>,
    pub mix: Kernel<(R, R, W, u32)>,
    pub split: Kernel<(R, W, W, u32)>,
}

impl Kernels {
    pub fn new() -> Self {
        Self {
            bump: device_code::<(W, u32)>("bump", "W a, U n", "a[i] = 3 * a[i] + n;").host(|_, (a, n)| bump(a, n)),
            reverse: device_code::<(R, W, u32, u32)>("reverse", "R a, W b, U n, U len", "b[i] = a[len - 1 - i] + n;")
                .host(|_, (a, b, n, _)| reverse(a, b, n)),
            mix: device_code::<(R, R, W, u32)>("blend", "R a, R b, W c, U n", "c[i] = 5 * c[i] + (a[i] ^ b[i]) + n;")
                .host(|_, (a, b, c, n)| mix(a, b, c, n)),
            split: device_code::<(R, W, W, u32)>(
                "split",
                "R a, W b, W c, U n",
                "b[i] = a[i] + c[i] + n; c[i] = 7 * c[i] + 1;",
            )
            .host(|_, (a, b, c, n)| split(a, b, c, n)),
        }
    }
}

fn device_code<A: Args>(name: &str, parameters: &str, body: &str) -> Kernel<A> {
    let types = |space| format!("#define U unsigned int\n#define W {space} U*\n#define R {space} const U*\n");
    let opencl = format!("kernel void {name}({parameters}) {{ U i = get_global_id(0); {body} }}");
    let cuda = format!(
        r#"extern "C" __global__ void {name}({parameters}) {{ U i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}"#
    );
    Kernel::new(name).opencl(&(types("global") + &opencl)).cuda(&(types("") + &cuda))
}

pub fn bump(a: &mut [u32], n: u32) {
    for a in a {
        *a = a.wrapping_mul(3).wrapping_add(n);
    }
}

pub fn reverse(a: &[u32], b: &mut [u32], n: u32) {
    for i in 0..b.len() {
        b[i] = a[a.len() - 1 - i].wrapping_add(n);
    }
}

pub fn mix(a: &[u32], b: &[u32], c: &mut [u32], n: u32) {
    for i in 0..c.len() {
        c[i] = c[i].wrapping_mul(5).wrapping_add(a[i] ^ b[i]).wrapping_add(n);
    }
}

pub fn split(a: &[u32], b: &mut [u32], c: &mut [u32], n: u32) {
    for i in 0..c.len() {
        b[i] = a[i].wrapping_add(c[i]).wrapping_add(n);
        c[i] = c[i].wrapping_mul(7).wrapping_add(1);
    }
}
