//! Checking that bytes have the structure of a SPIR-V module. Drivers trust that much, and some end the process.

use crate::error::{Error, ErrorKind, Result};

const MAGIC: u32 = 0x0723_0203;
/// The magic number, the version, the generator, the bound of the ids, and one that is reserved.
const HEADER_WORDS: usize = 5;
/// The specification's universal limit. Drivers size their tables by the header's.
const ID_BOUND: u32 = 4_194_303;

const OP_MEMORY_MODEL: u32 = 14;
const OP_ENTRY_POINT: u32 = 15;
const OP_FUNCTION: u32 = 54;
const OP_FUNCTION_END: u32 = 56;

/// The module as aligned words, in this machine's byte order.
pub(super) fn words(bytes: &[u8]) -> Result<Vec<u32>> {
    let (words, rest) = bytes.as_chunks();
    let mut words: Vec<u32> = words.iter().copied().map(u32::from_ne_bytes).collect();
    if words.first() == Some(&MAGIC.swap_bytes()) {
        words.iter_mut().for_each(|word| *word = word.swap_bytes());
    }
    let checked = if rest.is_empty() { check(&words) } else { Err("it is not whole words".into()) };
    let refusal =
        |why| Error::new(ErrorKind::Build, format!("these {} bytes are not a SPIR-V module: {why}", bytes.len()));
    checked.map(|()| words).map_err(refusal)
}

fn check(words: &[u32]) -> Result<(), String> {
    let Some((&[MAGIC, _, _, bound @ 1..=ID_BOUND, 0], mut rest)) = words.split_first_chunk::<HEADER_WORDS>() else {
        return Err("it has no valid header".into());
    };
    let (mut has_memory_model, mut is_in_function) = (false, false);
    let mut undefined_entries = std::collections::HashSet::new();
    while let Some(first) = rest.first() {
        let (at, len, opcode) = (words.len() - rest.len(), (first >> 16) as usize, first & 0xffff);
        let Some(instruction) = rest.split_off(..len).filter(|_| len > 0) else {
            return Err(format!("the instruction at word {at} has {len} words, and {} are left", words.len() - at));
        };
        match (opcode, instruction) {
            (OP_MEMORY_MODEL, [_, _, _]) => has_memory_model = true,
            (OP_ENTRY_POINT, [_, _, id, .., last]) if last >> 24 == 0 => drop(undefined_entries.insert(*id)),
            (OP_FUNCTION, [_, _, id, _, _]) if !is_in_function && *id < bound => {
                undefined_entries.remove(id);
                is_in_function = true;
            }
            (OP_FUNCTION_END, [_]) if is_in_function => is_in_function = false,
            (OP_MEMORY_MODEL | OP_ENTRY_POINT | OP_FUNCTION | OP_FUNCTION_END, _) => {
                return Err(format!("the instruction at word {at} is malformed or out of place"));
            }
            _ => {}
        }
    }
    if !has_memory_model || is_in_function || !undefined_entries.is_empty() {
        return Err("it ends before its memory model or its last function".into());
    }
    Ok(())
}
