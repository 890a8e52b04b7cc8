//! What a program can pile up is bounded, or given back. Each test has a process to itself.

use weftline::*;

use crate::process::{self, alone};
use crate::support::*;

fn on_host() -> (Runtime, Queue) {
    setup_from(Runtime::builder().default_device("host"))
}

#[test]
fn a_small_snapshot_keeps_no_large_block_alive() {
    alone(|| {
        let (rt, q) = on_host();
        let (x, mut kept) = (rt.zeros::<u8>(16 * MIB)?, Vec::new());
        let mut resident_after = |steps: std::ops::Range<u8>| -> Result<usize> {
            for step in steps {
                let filled = q.fill(x.discard_write(..), step)?;
                if step % 2 == 0 {
                    filled.wait()?;
                }
                kept.push(x.host_read_async(..80_000));
                q.wait()?;
            }
            Ok(process::resident_bytes())
        };
        let (early, late) = (resident_after(0..2)?, resident_after(2..12)?);
        assert!(late < early + 16 * MIB, "{early} resident bytes grew to {late}");
        (0..).zip(kept).try_for_each(|(step, read)| read.wait().map(|values| assert_eq!(values[79_999], step)))
    });
}

#[test]
fn dropped_reads_behind_a_stall_do_not_pile_up() {
    alone(|| {
        let (rt, q) = setup();
        let x = rt.zeros::<i32>(MIB)?;
        let release = hold(&q);
        q.fill(x.discard_write(..MIB / 2), 1).and(q.fill(x.discard_write(MIB / 2..), 2))?;
        let heap_after = |reads: std::ops::Range<usize>| {
            for at in reads {
                drop([x.host_read_async(at..=at), x.host_read_async(MIB / 2 - at - 1..=MIB / 2)]);
            }
            process::heap_bytes()
        };
        let (early, late) = (heap_after(0..2000), heap_after(2000..12_000));
        assert!(late < early + 256 * KIB, "{early} bytes of heap grew to {late}");
        let last = x.host_read_async(MIB / 2 - 1..=MIB / 2);
        drop(release);
        assert_eq!(last.wait()?[..], [1, 2]);
        Ok(())
    });
}
