//! Reading a square real matrix from a Matrix Market file, in any of the forms that SciPy's `mmread` takes.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use sprs::{CsMatI, TriMatI};

/// The kernels count rows and entries in 32 bits, with room to spare.
const MOST_ENTRIES: usize = 1 << 30;
/// The format allows 1,024. This bounds the memory that a file of another kind can take.
const LONGEST_LINE: u64 = 1 << 20;

/// The file's text, which may be compressed with gzip or bzip2, whatever its name.
pub fn open(path: &Path) -> std::io::Result<Box<dyn BufRead>> {
    let mut file = BufReader::new(File::open(path)?);
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(file))),
        [b'B', b'Z', b'h', ..] => Box::new(BufReader::new(bzip2::bufread::MultiBzDecoder::new(file))),
        _ => Box::new(file),
    })
}

#[derive(Clone, Default)]
struct Line {
    number: usize,
    text: String,
}

impl Line {
    fn refusal(&self, problem: impl std::fmt::Display) -> String {
        format!("line {}, {:?}: {problem}", self.number, self.text.trim().chars().take(60).collect::<String>())
    }

    /// Becomes the next line. False at the end of the file.
    fn advance(&mut self, file: &mut dyn BufRead) -> Result<bool, String> {
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.clear();
        self.number += 1;
        let len = file
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut bytes)
            .map_err(|error| format!("line {}: {error}", self.number))?;
        self.text = String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        if len as u64 == LONGEST_LINE { Err(self.refusal("the line is too long")) } else { Ok(len > 0) }
    }

    /// Becomes the next line that is not empty without its comment.
    fn advance_to_data(&mut self, file: &mut dyn BufRead) -> Result<bool, String> {
        while self.advance(file)? {
            self.text.truncate(self.text.find('%').unwrap_or(self.text.len()));
            if !self.text.trim().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// What the first line says.
struct Banner {
    /// Whether the values come column by column, with no indices.
    is_array: bool,
    /// Whether there are no values, and every entry is 1.
    is_pattern: bool,
    /// Whether each entry off the diagonal stands for its mirror image too.
    is_symmetric: bool,
}

impl Banner {
    fn parse(line: &str) -> Result<Self, &'static str> {
        let lowercase = line.trim_start_matches('\u{feff}').to_lowercase();
        let mut words = lowercase.split_whitespace();
        if !matches!(words.next(), Some("%%matrixmarket" | "%matrixmarket")) {
            return Err("expected a Matrix Market file, which starts with %%MatrixMarket");
        }
        let is_array = match (words.next(), words.next()) {
            (Some("matrix"), Some(format @ ("array" | "coordinate"))) => format == "array",
            _ => return Err("expected `matrix`, and then `coordinate` or `array`"),
        };
        let is_pattern = match words.next() {
            Some("real" | "double" | "integer" | "unsigned-integer") => false,
            Some("pattern") if is_array => return Err("an array cannot be a pattern"),
            Some("pattern") => true,
            Some("complex") => return Err("the matrix is complex, and this solver is for real ones"),
            _ => return Err("expected the field `real`, `double`, `integer` or `pattern`"),
        };
        let is_symmetric = match words.next() {
            Some("general") => false,
            Some("symmetric" | "hermitian") => true,
            Some("skew-symmetric") => return Err("a skew-symmetric matrix is not positive definite"),
            _ => return Err("expected the symmetry `general`, `symmetric` or `hermitian`"),
        };
        Ok(Self { is_array, is_pattern, is_symmetric })
    }

    /// The numbers of rows and of entries that the line of sizes announces.
    fn sizes(&self, line: &str) -> Result<(usize, usize), &'static str> {
        let numbers: Result<Vec<usize>, _> = line.split_whitespace().map(str::parse).collect();
        let (rows, columns, count) = match (self.is_array, numbers.as_deref()) {
            (false, Ok(&[rows, columns, count])) => (rows, columns, count),
            (false, _) => return Err("expected the numbers of rows, columns and entries"),
            (true, Ok(&[rows, columns])) => {
                let all = rows.saturating_mul(columns);
                (rows, columns, if self.is_symmetric { all.saturating_add(rows) / 2 } else { all })
            }
            (true, _) => return Err("expected the numbers of rows and columns"),
        };
        if rows != columns || rows == 0 {
            Err("expected a square matrix with at least one row")
        } else if count < rows {
            Err("a positive definite matrix has an entry in every row")
        } else {
            Ok((rows, count))
        }
    }

    /// The row and column, counted from 0, and the value on a line of a coordinate file.
    fn coordinate_entry(&self, line: &str) -> Result<(usize, usize, f64), &'static str> {
        let mut words = line.split_whitespace();
        let mut index = || words.next()?.parse::<usize>().ok()?.checked_sub(1);
        match (index(), index(), if self.is_pattern { Some(1.0) } else { words.next().and_then(number) }) {
            (Some(row), Some(column), Some(value)) => Ok((row, column, value)),
            _ if self.is_pattern => Err("expected a row and a column, counted from 1"),
            _ => Err("expected a row and a column, counted from 1, and a value"),
        }
    }
}

/// Fortran writes `1.5D+3`.
fn number(word: &str) -> Option<f64> {
    word.parse().or_else(|_| word.replace(['D', 'd'], "e").parse()).ok()
}

/// Entries that are given twice add up.
pub fn read(file: &mut dyn BufRead) -> Result<CsMatI<f64, u32>, String> {
    let mut line = Line::default();
    line.advance(file)?;
    let banner = Banner::parse(&line.text).map_err(|problem| line.refusal(problem))?;
    if !line.advance_to_data(file)? {
        return Err("the file ends before its sizes".into());
    }
    let (sizes, (rows, count)) = (line.clone(), banner.sizes(&line.text).map_err(|problem| line.refusal(problem))?);

    // Nothing is sized by what the file announces until its entries have borne that out.
    let (mut entries, mut found) = (Vec::new(), 0);
    let mut places_in_array =
        (0..rows).flat_map(|column| (if banner.is_symmetric { column } else { 0 }..rows).map(move |row| (row, column)));
    while line.advance_to_data(file)? {
        found += 1;
        if found > count {
            continue;
        }
        let (row, column, value) = match banner.is_array.then(|| places_in_array.next()).flatten() {
            Some((row, column)) => {
                number(line.text.trim()).map(|value| (row, column, value)).ok_or("expected one value")
            }
            None => banner.coordinate_entry(&line.text),
        }
        .map_err(|problem| line.refusal(problem))?;
        if row.max(column) >= rows {
            return Err(line.refusal(format_args!("the matrix has only {rows} rows and columns")));
        } else if !value.is_finite() {
            return Err(line.refusal("the value is not finite"));
        } else if found > MOST_ENTRIES {
            return Err(sizes.refusal(format_args!("the limit is {MOST_ENTRIES} entries")));
        } else if value != 0.0 || !banner.is_array {
            entries.push(Entry { row, column, value, line: line.number });
        }
    }
    if found != count {
        return Err(sizes.refusal(format_args!("this announces {count} entries, but {found} follow")));
    }

    if banner.is_symmetric {
        check_one_triangle(&entries)?;
    }
    let mut matrix = TriMatI::new((rows, rows));
    for Entry { row, column, value, .. } in entries {
        matrix.add_triplet(row, column, value);
        if banner.is_symmetric && row != column {
            matrix.add_triplet(column, row, value);
        }
    }
    Ok(matrix.to_csr())
}

struct Entry {
    row: usize,
    column: usize,
    value: f64,
    line: usize,
}

/// An entry that is given with its mirror image would be counted twice, which no writer means.
fn check_one_triangle(entries: &[Entry]) -> Result<(), String> {
    let upper: HashSet<_> =
        entries.iter().filter(|entry| entry.column > entry.row).map(|entry| (entry.row, entry.column)).collect();
    let Some(Entry { row, column, line, .. }) = entries.iter().find(|entry| upper.contains(&(entry.column, entry.row)))
    else {
        return Ok(());
    };
    let (row, column) = (row + 1, column + 1);
    Err(format!(
        "line {line}: both ({row}, {column}) and ({column}, {row}) are given, but a symmetric file holds only the lower \
         triangle, or only the upper"
    ))
}
