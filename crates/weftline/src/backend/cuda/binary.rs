//! CUBINs and fatbins from the user. The driver is given no length, so one that is cut short must be refused here.

use super::ptx::Contents;
use crate::backend::Variables;
use crate::error::{Error, ErrorKind, Result};

const ELF_64: &[u8] = b"\x7fELF\x02\x01";
const FATBIN: &[u8] = &0xBA55_ED50u32.to_le_bytes();

/// What the image may hold, as far as that can be told without the driver.
pub(super) fn inspect(image: &[u8]) -> Result<Contents> {
    let refusal = |why| Error::new(ErrorKind::Build, format!("these {} bytes are {why}", image.len()));
    let is_cubin = image.starts_with(ELF_64);
    let extent = match () {
        () if is_cubin => elf_extent(image),
        // The header gives its own length, and then that of the rest.
        () if image.starts_with(FATBIN) => {
            field::<2>(image, 6).zip(field::<8>(image, 8)).and_then(|(a, b)| a.checked_add(b))
        }
        () => return Err(refusal("neither a CUBIN nor a fatbin")),
    };
    if extent.is_none_or(|extent| extent > image.len()) {
        return Err(refusal("only the start of a CUBIN or a fatbin"));
    }
    // A fatbin's parts may be compressed, so it may hold anything.
    let may_name = |name: &[u8]| !is_cubin || image.windows(name.len()).any(|window| window == name);
    let kernels_change = may_name(b".nv.global");
    let variables = Variables { host_reaches: kernels_change || may_name(b".nv.constant3"), kernels_change };
    Ok(Contents { variables, prints: may_name(b"vprintf"), ..Contents::default() })
}

/// A little-endian number of `N` bytes.
fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    let bytes = bytes.get(at..)?.first_chunk::<N>()?;
    bytes.iter().rev().fold(0u64, |value, byte| value << 8 | u64::from(*byte)).try_into().ok()
}

/// The end of the last table or segment that an ELF file's header names. Sections lie before their table.
fn elf_extent(image: &[u8]) -> Option<usize> {
    let table =
        |start, shape| Some((field::<8>(image, start)?, field::<2>(image, shape)?, field::<2>(image, shape + 2)?));
    // `e_phoff` with `e_phentsize` and `e_phnum`, and the same of the sections.
    let (segments, sections) = (table(0x20, 0x36)?, table(0x28, 0x3a)?);
    let end = |(start, size, count): (usize, usize, usize)| start.checked_add(size * count);
    let segment_end = |index| {
        let header = image.get(segments.0.checked_add(index * segments.1)?..)?;
        // `p_offset` and `p_filesz`.
        field::<8>(header, 0x08)?.checked_add(field::<8>(header, 0x20)?)
    };
    (0..segments.2).map(segment_end).chain([end(segments), end(sections)]).try_fold(0, |most, end| Some(end?.max(most)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_refused_wherever_it_is_cut() {
        let fatbin = [FATBIN, &[1, 0, 16, 0], &5u64.to_le_bytes(), b"parts"].concat();
        let mut cubin = [ELF_64, &[0; 186]].concat();
        (cubin[0x28], cubin[0x3a], cubin[0x3c]) = (64, 64, 2);
        for image in [fatbin, cubin] {
            assert!(inspect(&image).is_ok());
            assert!((0..image.len()).all(|len| inspect(&image[..len]).is_err_and(|e| e.kind() == ErrorKind::Build)));
        }
    }
}
