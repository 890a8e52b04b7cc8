//! Counter-based random numbers: Philox with ten rounds, from Salmon, Moraes, Dror and Shaw's Random123.

use crate::kernels::{Data, device};

/// 128 random bits for each `counter` and `key`: Philox4x32-10. It is not for cryptography.
#[device]
pub fn philox4x32(counter: [u32; 4], key: [u32; 2]) -> [u32; 4] {
    let (mut words, mut key) = (counter, key);
    for _ in 0..10 {
        let first = words[0] as u64 * 0xd251_1f53;
        let second = words[2] as u64 * 0xcd9e_8d57;
        words = [
            (second >> 32) as u32 ^ words[1] ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ words[3] ^ key[1],
            first as u32,
        ];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    words
}

/// 256 random bits for each `counter` and `key`: Philox4x64-10. A GPU makes bits faster with [`philox4x32`].
#[device]
pub fn philox4x64(counter: [u64; 4], key: [u64; 2]) -> [u64; 4] {
    let (mut words, mut key) = (counter, key);
    for _ in 0..10 {
        let (first_high, first_low) = wide_product(words[0], 0xd2e7_470e_e14c_6c93);
        let (second_high, second_low) = wide_product(words[2], 0xca5a_8263_9512_1157);
        words = [second_high ^ words[1] ^ key[0], second_low, first_high ^ words[3] ^ key[1], first_low];
        key = [key[0].wrapping_add(0x9e37_79b9_7f4a_7c15), key[1].wrapping_add(0xbb67_ae85_84ca_a73b)];
    }
    words
}

/// The high and the low half. Kernels have no `u128`.
#[device]
fn wide_product(a: u64, b: u64) -> (u64, u64) {
    let (a_high, a_low, b_high, b_low) = (a >> 32, a & 0xffff_ffff, b >> 32, b & 0xffff_ffff);
    let inner = a_high * b_low + ((a_low * b_low) >> 32);
    let outer = a_low * b_high + (inner & 0xffff_ffff);
    (a_high * b_high + (inner >> 32) + (outer >> 32), a.wrapping_mul(b))
}

/// A stream of random numbers that costs nothing to start, so that each item of a kernel can have its own.
///
/// Its words are those of [`philox4x32`] in turn. The key is the seed, and the counter is the number of blocks so far and
/// then the stream, each with its low half first.
#[derive(Debug, Clone, Copy, Data)]
pub struct Philox {
    seed: u64,
    stream: u64,
    blocks: u64,
    /// The first `unused` of these come next.
    words: [u32; 4],
    unused: u32,
}

#[device]
impl Philox {
    /// One of the 2⁶⁴ independent streams of a seed, such as that of an item's position.
    pub fn new(seed: u64, stream: u64) -> Philox {
        Philox { seed, stream, blocks: 0, words: [0; 4], unused: 0 }
    }

    /// The next word.
    pub fn next_u32(&mut self) -> u32 {
        if self.unused == 0 {
            let counter =
                [self.blocks as u32, (self.blocks >> 32) as u32, self.stream as u32, (self.stream >> 32) as u32];
            self.words = philox4x32(counter, [self.seed as u32, (self.seed >> 32) as u32]);
            self.blocks = self.blocks.wrapping_add(1);
            self.unused = 4;
        }
        // The words are moved along, since an index that varies would take them out of a GPU's registers.
        let [next, second, third, fourth] = self.words;
        self.words = [second, third, fourth, 0];
        self.unused -= 1;
        next
    }

    /// The next two words, the first as the low half.
    pub fn next_u64(&mut self) -> u64 {
        let low = self.next_u32() as u64;
        low | ((self.next_u32() as u64) << 32)
    }

    /// Uniform in `0.0..1.0`, in steps of 2⁻²⁴. It takes one word.
    pub fn next_f32(&mut self) -> f32 {
        (self.next_u32() >> 8) as f32 * (0.5 * f32::EPSILON)
    }

    /// Uniform in `0.0..1.0`, in steps of 2⁻⁵³. It takes two words.
    pub fn next_f64(&mut self) -> f64 {
        (self.next_u64() >> 11) as f64 * (0.5 * f64::EPSILON)
    }

    /// Two independent standard normal numbers, by the Box-Muller transform. It takes two words. The last bits depend on the
    /// device's `ln`, `sin` and `cos`.
    pub fn normal_pair_f32(&mut self) -> [f32; 2] {
        let radius = (-2.0 * (1.0 - self.next_f32()).ln()).sqrt();
        let angle = std::f32::consts::TAU * self.next_f32();
        [radius * angle.cos(), radius * angle.sin()]
    }

    /// As [`normal_pair_f32`](Self::normal_pair_f32), from four words.
    pub fn normal_pair_f64(&mut self) -> [f64; 2] {
        let radius = (-2.0 * (1.0 - self.next_f64()).ln()).sqrt();
        let angle = std::f64::consts::TAU * self.next_f64();
        [radius * angle.cos(), radius * angle.sin()]
    }
}
