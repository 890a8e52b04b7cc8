use weftline::prelude::*;

use super::start;

/// Each of three indices is used at another point: by one item in a phase, between phases, and in a sum.
#[kernel]
fn look_up(group: &mut Group<64>, at: At<1>, table: &[u32], indices: [usize; 3], out: &mut Row<u32>) {
    let mut found = group.shared::<u32, 100>(0);
    group.each(&mut found, |i, own| *own = table[if i == 70 && at[0] == 1 { indices[0] } else { 0 }]);
    let between = table[indices[1]];
    let total = group.sum(100, |i| found[i] + table[if i == 5 { indices[2] } else { 0 }]);
    group.each(out, |_, out| *out = total + between);
}
const FIRST_LINE: u32 = line!() - 5;

#[test]
fn a_fault_anywhere_fails_the_task_and_leaves_no_item_at_a_barrier() -> Result<()> {
    let (runtime, queue) = start();
    let (table, out) = (runtime.buffer_from(&[1, 2])?, runtime.zeros(3)?.shaped([3, 1])?);
    for (indices, line) in [[777, 0, 0], [0, 777, 0], [0, 0, 777]].into_iter().zip(FIRST_LINE..) {
        queue.run(look_up(&table, indices, &out))?;
        let error = out.to_vec().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TaskFailed);
        let place = format!("faults.rs:{line}");
        assert!(["look_up", "777", &place].iter().all(|part| error.to_string().contains(part)), "{error}");
        queue.run(look_up(&table, [1, 1, 1], &out))?;
        assert_eq!(out.to_vec()?, [203, 204, 203]);
    }
    Ok(())
}

#[test]
fn a_fault_ends_a_loop_that_waits_for_the_faulted_item() -> Result<()> {
    #[kernel]
    fn count_down(group: &mut Group<32>, step: u32, out: &mut Row<u32>) {
        let mut left = group.shared::<u32, 32>(8);
        while left[31] > 0 {
            group.each(&mut left, |i, own| *own -= if i == 31 { 4 / step } else { 1 });
        }
        group.each(out, |i, out| *out = left[i % 32] + 1 / (step - 1));
    }
    let (runtime, queue) = start();
    let out = runtime.zeros(2)?.shaped([1, 2])?;
    // The second faults in the last phase, which has no barrier behind it.
    for step in [0, 1] {
        queue.run(count_down(step, &out))?;
        assert_eq!(out.to_vec().unwrap_err().kind(), ErrorKind::TaskFailed);
    }
    queue.run(count_down(2, &out))?;
    assert_eq!(out.to_vec()?, [5, 5]);
    Ok(())
}

#[track_caller]
fn refused(result: Result<Event>, kind: ErrorKind, part: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(part), "{error:?}");
}

#[test]
fn groups_work_up_to_their_limits_and_are_refused_past_them() -> Result<()> {
    #[kernel]
    fn sized<const N: usize, const S: usize, const P: usize>(group: &mut Group<N>, out: &mut Row<u32>) {
        let (mut shared, mut private) = (group.shared::<u32, S>(1), group.private::<u32, P>(2));
        group.each(&mut private, |i, own| *own += i as u32);
        group.each(&mut shared, |i, own| *own += i as u32);
        group.each(out, |_, out| *out = shared[S - 1]);
    }
    let (runtime, queue) = start();
    let out = runtime.zeros(1)?.shaped([1, 1])?;
    queue.run(sized::<256, 8176, 65_536>(&out))?;
    refused(queue.run(sized::<256, 8177, 1>(&out)), ErrorKind::Unsupported, "the limit is 32704");
    refused(queue.run(sized::<256, 1, 65_537>(&out)), ErrorKind::Unsupported, "the limit is 262144");
    refused(queue.run(sized::<48, 1, 1>(&out)), ErrorKind::Unsupported, "a power of two");
    refused(queue.run(sized::<2048, 1, 1>(&out)), ErrorKind::Unsupported, "up to 1024");
    assert_eq!(out.to_vec()?, [8176]);
    Ok(())
}

#[test]
fn targets_of_the_wrong_shape_are_refused() -> Result<()> {
    #[kernel]
    fn unequal(group: &mut Group<32>, out: &mut Tile<u32, 2, 2>) {
        let mut five = group.shared::<u32, 5>(0);
        group.each((out, &mut five), |_, (out, own)| *out = *own);
    }
    let (runtime, queue) = start();
    let out = runtime.zeros(4)?.shaped([2, 2])?;
    refused(queue.run(unequal(&out)), ErrorKind::Unsupported, "the same length");
    refused(
        queue.run(weftline_examples::transpose::transpose(&runtime.zeros(4)?, &runtime.zeros(4)?)),
        ErrorKind::LengthMismatch,
        "2 dimensions",
    );
    Ok(())
}
