// Mistakes that newcomers make, with a blank line between them. This file is not a module: `main.rs` compiles each case.
// A case without a mark must compile, and shows that those after it fail only for their own mistake.

#[device]
fn twice(x: f32) -> f32 { 2.0 * x }
#[kernel]
fn k(x: &f32, y: &mut f32) { *y = twice(*x); }
fn call(queue: &Queue, x: &Buffer<f32>, y: &Buffer<f32>) -> Result<Event> { queue.run(k(x, y)) }

#[kernel]
fn k(y: &mut f32) {
    let twice = |x: f32| 2.0 * x; //~ cannot have a closure; write a `#[device]` function
    *y = twice(*y);
}

#[kernel]
fn k(y: &mut f32) {
    let mut list = Vec::new(); //~ cannot allocate; use an array
    list.push(*y);
}

#[kernel]
fn k(y: &mut f32) {
    *y = vec![1.0, 2.0][0]; //~ cannot allocate; use an array
}

#[kernel]
fn k(x: &Vec<f32>, y: &mut f32) { //~ `&T` for its own element, or `&[T]` for all
    *y = x[0];
}

#[device]
fn factorial(n: u32) -> u32 {
    if n == 0 { 1 } else { n * factorial(n - 1) } //~ cannot recurse; write a loop
}
#[kernel]
fn k(y: &mut u32) { *y = factorial(*y); }

fn twice(x: f32) -> f32 { 2.0 * x }
#[kernel]
fn k(y: &mut f32) {
    *y = twice(*y); //~ not marked `#[device]` … add `#[device]` to the function
}

#[derive(Clone, Copy, Data)]
struct Body { mass: f32 }
impl Body { fn weight(&self) -> f32 { 9.8 * self.mass } }
#[kernel]
fn k(body: Body, y: &mut f32) {
    *y = body.weight(); //~ no method named `weight_as_device_fn`
}

struct Body { mass: f32 }
impl Body {
    #[device]
    fn weight(&self) -> f32 { 9.8 * self.mass } //~ put `#[device]` on the `impl` block
}

#[kernel]
fn k(x: &f32) {
    *x = 1.0; //~ behind a `&` reference … mutable reference
}

#[kernel]
fn k(x: &f32) {
    *x += 1.0; //~ behind a `&` reference … mutable reference
}

#[kernel]
fn k(at: At<1>, x: &[f32]) {
    x[at[0]] = 1.0; //~ behind a `&` reference
}

#[kernel]
fn k(at: At<1>, y: &mut [f32]) { //~ take `&mut T` for the item's own element, or `&[Atomic<T>]`
    y[at[0]] = 1.0;
}

#[kernel]
fn k(a: f64, y: &mut f32) {
    *y = *y * a; //~ `f64` … `f32` … convert one with `as`
}

#[kernel]
fn k(a: f64, y: &mut f32) {
    *y += a; //~ `f64` … `f32` … convert one with `as`
}

#[kernel]
fn k(y: &mut f32) {
    *y = *y * 2; //~ must be numbers of one type
}

#[kernel]
fn k<T: Float>(y: &mut T) {
    *y = *y * 0.5; //~ `T::from_f64`
}

#[kernel]
fn k(a: f32, y: &mut f32) {
    *y = a * y; //~ dereferenc
}

#[kernel]
fn k(x: &[f32], index: &u32, y: &mut f32) {
    *y = x[*index]; //~ as usize
}

#[kernel]
fn k(x: Table<f32, 2>, y: &mut f32) {
    *y = x[0]; //~ expected `Checked<[usize; 2]>`
}

#[kernel]
fn k(x: &[f32], y: &mut f32) {
    *y = x.iter().sum(); //~ an iterator can only follow `for .. in`; write the loop
}

#[kernel]
fn k(x: &[f32], y: &mut f32) {
    for value in x.iter().map(|x| x * x) { *y += value; } //~ cannot use `map`; do that in the loop's body
}

#[kernel]
fn k(y: &mut u32) {
    let found = Some(*y); //~ has no `Option`
}

#[kernel]
fn k(x: &[f32], y: &mut f32) {
    *y = *x.get(3).unwrap(); //~ has no `Option`
}

#[kernel]
fn k(y: &mut u32) {
    *y = y.checked_add(1).unwrap_or(0); //~ has no `Option`
}

#[kernel]
fn k(x: &f32) -> f32 { //~ returns nothing; give it a `&mut T` or a `&mut Sum<T>`
    *x
}

#[kernel]
fn k(x: &f32, total: Sum<f32>) { //~ as `&mut Sum<..>`
    total.add(*x);
}

// Here and in the next case, rustc reports each operand.
#[kernel]
fn k(x: &f32, total: &mut Sum<f32>) {
    *total += *x; //~ takes its terms with `add` //~ takes its terms with `add`
}

#[derive(Clone, Copy)]
struct Body { mass: f32 }
#[kernel]
fn k(body: Body, y: &mut f32) { //~ add `#[derive(Clone, Copy, Data)]`
    *y = body.mass;
}

#[derive(Clone, Copy, Data)]
struct Vector { x: f32 }
impl std::ops::Add for Vector { type Output = Self; fn add(self, other: Self) -> Self { Self { x: self.x + other.x } } }
#[kernel]
fn k(a: Vector, y: &mut f32) {
    *y = (a + a).x; //~ write a `#[device]` method //~ write a `#[device]` method
}

#[derive(Clone, Copy, Data)]
enum Flag { On, Off }
impl std::ops::Not for Flag { type Output = Self; fn not(self) -> Self { Self::On } }
#[kernel]
fn k(flag: Flag, y: &mut u32) {
    *y = !flag as u32; //~ cannot use this operator on `Flag`
}

#[derive(Clone, Copy, Data)]
enum Flag { On, Off }
impl std::ops::BitOr<Flag> for i64 { type Output = i64; fn bitor(self, _: Flag) -> i64 { 0 } }
#[kernel]
fn k(flag: Flag, y: &mut i64) {
    *y = *y | flag; //~ cannot use this operator on `Flag`
}

#[derive(Clone, Copy, PartialEq, Data)]
struct Id(u32);
#[kernel]
fn k(a: Id, b: Id, y: &mut u32) {
    *y = (a == b) as u32; //~ cannot use this operator on `Id` … apply it to the fields
}

#[kernel]
fn k(limit: f64, y: &mut f32) {
    if *y > limit { *y = 0.0; } //~ expected `f32`, found `f64`
}

#[derive(Clone, Copy, Data)]
#[repr(u128)] //~ no numbers of 128 bits
enum Huge { One = 1 }

#[derive(Clone, Copy, Data)]
enum Shape {
    Circle(f32), //~ cannot use an enum with data
}

#[kernel]
fn k(y: &mut u32) {
    *y = match *y {
        #[cfg(any())] //~ test a `const` with `if`
        0 => 1,
        _ => 2,
    };
}

#[kernel]
fn k(y: &mut u32) {
    dbg!(*y); //~ only assertions, `panic!`, `matches!` and `println!`
}

#[kernel]
fn k(x: &[f32], y: &mut f32) {
    *y = unsafe { *x.get_unchecked(0) }; //~ a kernel is safe Rust
}

#[kernel]
fn k(y: &mut f32) { *y = 1.0; }
fn call(y: Vec<f32>) -> KernelCall {
    k(&y) //~ pass `&buffer`
}

#[kernel]
fn k(y: &mut f32) { *y = 1.0; }
fn call(y: &Buffer<f64>) -> KernelCall {
    k(y) //~ needs data of `f32`
}

#[kernel]
fn k(y: &mut f32) { *y = 1.0; }
#[deny(unused_must_use)]
fn call(y: &Buffer<f32>) {
    k(y); //~ does nothing until it is given to `Queue::run`
}

// With a `Group`, neither a race nor a barrier that only some items reach can be written.
#[kernel]
fn k(group: &mut Group<64>, out: &mut Row<u32>) {
    let (mut a, b) = (group.shared::<u32, 64>(0), group.shared::<u32, 64>(1));
    let total = group.sum(64, |i| b[i]);
    if total > 9 { group.each(&mut a, |i, own| *own = b[63 - i]); }
    group.each(out, |i, out| { if i > 63 { return; } *out = a[i] + total; });
}

// Reading a neighbour's element in the phase that writes it.
#[kernel]
fn k(group: &mut Group<64>) {
    let mut a = group.shared::<u32, 64>(0);
    group.each(&mut a, |i, own| *own = a[63 - i]); //~ also borrowed as mutable
}

// Writing another item's element.
#[kernel]
fn k(group: &mut Group<64>, out: &mut Row<u32>) {
    let a = group.shared::<u32, 64>(0);
    group.each(out, |_, out| a[0] = *out); //~ cannot borrow as mutable
}

// Writing a variable of the group's, on which its next barrier could depend.
#[kernel]
fn k(group: &mut Group<64>, out: &mut Row<u32>) {
    let mut last = 0;
    group.each(out, |i, _| last = i); //~ captured variable in a `Fn` closure
    if last > 0 { group.sum(4, |i| i); }
}

// A barrier within a phase, which only some items would reach.
#[kernel]
fn k(group: &mut Group<64>, out: &mut Row<usize>) {
    group.each(out, |i, out| if i < 8 { *out = group.sum(4, |j| j) }); //~ a phase cannot use its group
}

// Leaving the loop around a phase from within it.
#[kernel]
fn k(group: &mut Group<64>, out: &mut Row<u32>) {
    for _ in 0..4 {
        group.each(&mut *out, |i, _| if i < 8 { break }); //~ inside of a closure
    }
}

// An element for each item, where all items run the same code.
#[kernel]
fn k(group: &mut Group<64>, out: &mut u32) { //~ writes a `Tile` or a `Row`
    *out = 1;
}

// Atomics, which would give each item another value between phases.
#[kernel]
fn k(group: &mut Group<64>, tickets: &[Atomic<u32>]) { //~ takes values, slices, tables and `At`
    if tickets[0].fetch_add(1) == 0 { group.sum(4, |i| i); }
}
