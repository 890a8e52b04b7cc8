//! Safe code can call what the macros call, with syntax that rustc has never checked. The compiler must refuse whatever
//! would be unsafe on a device.

use weftline::kernels::__private::syntax::{Coercion, Expr as E, Function, Instance, Operator, Pattern as P, Probe};
use weftline::kernels::__private::{ByValue, Describe, GroupOf, Instances, OwnMut, Slice, Type};
use weftline::prelude::*;

use crate::support::start;

const fn bind(local: usize, mutable: bool) -> P {
    P::Bind { local, name: "x", mutable, also: None }
}

const UNIT: E = E::Tuple(&[]);
const ONE: E = E::Literal(SIZE, "1");
// The parameters.
const FIRST: E = E::Local(0);
const INDEX: E = E::Local(1);
const VALUES: E = E::Local(2);
const IS_ONE: E = E::Binary(Operator::Eq, &INDEX, &ONE, 1);
const LOCAL: E = E::Local(3);
// The probes.
const SIZE: usize = 0;
const BOOL: usize = 1;
const FOUR_SIZES: usize = 2;
const HUGE: usize = 3;
const BAD_BOOL: usize = 4;
const ITSELF: usize = 5;

fn probes(itself: fn() -> Instance) -> Vec<Probe> {
    let types = [usize::ty(), bool::ty(), <[usize; 4]>::ty(), Type::array(usize::ty(), 1 << 61)];
    types.map(Probe::Type).into_iter().chain([Probe::Constant(bool::ty(), vec![200]), Probe::Callee(itself)]).collect()
}

/// Prints a kernel with these statements, whose parameters are `$first`, a `usize` and a `&[usize]`.
macro_rules! forged {
    ($first:ty, $given:expr; $($statement:expr),* $(,)?) => {{
        static FUNCTION: Function = Function {
            name: "forged",
            file: "nowhere",
            is_built_in: false,
            parameters: &[(bind(0, false), Coercion::None), (bind(1, false), Coercion::None), (bind(2, false), Coercion::None)],
            body: E::Block(Some(1), &[$($statement),*]),
        };
        fn instance() -> Instance {
            Instance { function: &FUNCTION, probes: probes(instance) }
        }
        #[derive(Clone, Copy)]
        struct Forged;
        impl Describe for Forged {
            fn describe(probes: &mut Vec<Probe>) {
                probes.push(Probe::Callee(instance));
            }
        }
        static INSTANCES: Instances = Instances::new(&["first", "index", "values"]);
        let (runtime, queue) = start();
        let data = || DataArg::into_argument(&runtime.zeros::<usize>(1).unwrap());
        let given = ($given(data), (ValueArg::<usize>::into_argument(1), data()));
        let call = INSTANCES.call::<($first, (ByValue<usize>, Slice<usize>)), _, _>(|_| (Forged, ()), given);
        queue.opencl_source(call.over([1])).map_err(|error| error.to_string())
    }};
}

/// The first parameter is a `&mut usize`.
macro_rules! for_items {
    ($($statements:tt)*) => { forged!(OwnMut<usize>, call; $($statements)*) };
}

/// The first parameter is a group, `LOCAL` a variable and local 4 shared memory. The last argument is a phase's body,
/// whose own element is local 5.
macro_rules! for_a_group {
    ($body:expr) => {
        forged!(
            GroupOf<4>, (|_| ());
            E::Let(bind(3, true), Coercion::None, Some(&ONE)),
            E::Let(bind(4, true), Coercion::None, Some(&method("shared", &[FIRST, ONE]))),
            method("each", &[FIRST, E::Reference { mutable: true, of: &E::Local(4) }, E::Closure(2, &[P::Ignore, bind(5, false)], &$body)]),
        )
    };
}

fn call<T>(function: impl Fn() -> T) -> T {
    function()
}

const fn method(name: &'static str, arguments: &'static [E]) -> E {
    E::Call { callee: FOUR_SIZES, name, is_method: true, arguments, line: 1 }
}

#[track_caller]
fn assert_refused(outcome: Result<String, String>, words: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(words)), "{outcome:?}");
}

const OUT: E = E::Deref(&FIRST);
const ELEMENT: E = E::Index(&VALUES, &INDEX, 1);

#[test]
fn stores_and_types_are_checked() {
    assert!(for_items!(E::Assign(&OUT, &ELEMENT)).unwrap().contains("index_ >= len_"));
    assert_refused(for_items!(E::Assign(&ELEMENT, &ONE)), "the target of this assignment");
    assert_refused(for_items!(E::Assign(&INDEX, &ONE)), "the target of this assignment");
    assert_refused(for_items!(E::Assign(&OUT, &E::Repeat(FOUR_SIZES, &ONE))), "the target of this assignment");
    static ENDLESS: E = E::Deref(&ENDLESS);
    assert_refused(for_items!(E::Not(&ENDLESS)), "nest over");
    assert_refused(for_items!(E::Repeat(HUGE, &ONE)), "a type has over");
    assert_refused(
        for_items!(E::Call {
            callee: ITSELF,
            name: "f",
            is_method: false,
            arguments: &[FIRST, INDEX, VALUES],
            line: 1
        }),
        "nest more than",
    );
}

#[test]
fn a_bool_is_never_above_one() {
    assert_refused(for_items!(E::Constant(BAD_BOOL)), "a constant");
    assert_refused(for_items!(E::Cast(BOOL, &INDEX)), "a `bool`");
    assert_refused(for_items!(E::Literal(BOOL, "200")), "a number");
}

#[test]
fn nothing_is_used_where_its_check_or_its_assignment_may_not_have_run() {
    const BORROW: E = E::Let(bind(3, false), Coercion::None, Some(&E::Reference { mutable: false, of: &ELEMENT }));
    const USE: E = E::Assign(&OUT, &E::Deref(&LOCAL));
    assert!(for_items!(BORROW, USE).is_ok());
    assert_refused(for_items!(E::If(&IS_ONE, &BORROW, &UNIT), USE), "a variable");
    assert_refused(
        for_items!(E::Block(Some(2), &[E::If(&IS_ONE, &E::Break(2, &UNIT), &UNIT), BORROW]), USE),
        "a variable",
    );

    const LATE: E = E::Let(bind(3, true), Coercion::None, None);
    assert_refused(for_items!(LATE, E::If(&IS_ONE, &E::Assign(&LOCAL, &FIRST), &UNIT), USE), "its value in its `let`");
    let slice = for_items!(LATE, E::If(&IS_ONE, &E::Assign(&LOCAL, &VALUES), &UNIT), E::Index(&LOCAL, &ONE, 1));
    assert!(slice.as_ref().unwrap().contains("u64 len2_ = {0};"), "{slice:?}");
}

#[test]
fn a_phase_can_change_only_its_own_element_and_cannot_skip_its_barrier() {
    assert!(for_a_group!(E::Assign(&E::Deref(&E::Local(5)), &LOCAL)).is_ok());
    assert_refused(for_a_group!(E::Assign(&LOCAL, &ONE)), "the target of this assignment");
    assert_refused(for_a_group!(E::Assign(&E::Index(&E::Local(4), &ONE, 1), &ONE)), "the target of this assignment");
    assert_refused(for_a_group!(E::Break(1, &UNIT)), "a label");
}

#[test]
fn a_phase_cannot_read_other_elements_of_what_it_writes() {
    const WRITTEN: E = E::Local(4);
    const OTHER: E = E::Local(5);
    const REFERENCE: E = E::Local(6);
    const OWN: E = E::Deref(&E::Local(7));
    const SHARED: E = method("shared", &[FIRST, ONE]);
    const SLICE: Coercion = Coercion::Slice { mutable: false };
    macro_rules! borrow {
        ($place:expr) => {
            E::Reference { mutable: false, of: &$place }
        };
    }
    macro_rules! phase {
        ($($body:expr),*) => {
            method(
                "each",
                &[FIRST, E::Reference { mutable: true, of: &WRITTEN }, E::Closure(2, &[P::Ignore, bind(7, false)], &E::Block(None, &[$($body),*]))],
            )
        };
    }
    /// Tries each way to read `$array` in a phase that writes `WRITTEN`.
    macro_rules! reads_of {
        ($array:ident) => {{
            const ELEMENT: E = E::Index(&$array, &ONE, 1);
            const WHOLE: E = borrow!(E::Deref(&$array));
            const THROUGH_SLICE: E = E::Assign(&OWN, &E::Index(&REFERENCE, &ONE, 1));
            reads_of! {
                [phase!(E::Assign(&OWN, &ELEMENT))]
                [phase!(E::Let(bind(6, true), SLICE, Some(&WHOLE)), THROUGH_SLICE)]
                [E::Let(bind(6, false), Coercion::None, Some(&borrow!(ELEMENT))), phase!(E::Assign(&OWN, &E::Deref(&REFERENCE)))]
                [E::Let(bind(6, true), SLICE, Some(&WHOLE)), phase!(THROUGH_SLICE)]
                [
                    E::Let(bind(6, true), SLICE, Some(&borrow!(E::Deref(&OTHER)))),
                    E::While(3, &IS_ONE, &E::Block(None, &[phase!(THROUGH_SLICE), E::Assign(&REFERENCE, &WHOLE)]))
                ]
            }
        }};
        ($([$($statement:expr),*])*) => {
            [$(forged!(
                GroupOf<4>, (|_| ());
                E::Let(bind(4, true), Coercion::None, Some(&SHARED)),
                E::Let(bind(5, true), Coercion::None, Some(&SHARED)),
                $($statement),*
            )),*]
        };
    }
    reads_of!(OTHER).into_iter().for_each(|outcome| drop(outcome.unwrap()));
    reads_of!(WRITTEN).into_iter().for_each(|outcome| assert_refused(outcome, "the `Shared` that it writes"));
}
