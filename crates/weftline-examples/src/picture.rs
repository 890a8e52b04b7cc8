//! False-colour PNG files.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

/// From dark blue through red to pale yellow, at even steps.
const COLOURS: [[f32; 3]; 5] =
    [[6.0, 8.0, 38.0], [84.0, 24.0, 118.0], [200.0, 56.0, 76.0], [250.0, 160.0, 30.0], [255.0, 252.0, 214.0]];

/// Writes a square picture from levels between 0 and 1, row by row.
pub fn save(path: &Path, size: usize, levels: impl Iterator<Item = f32>) -> Result<(), String> {
    let pixels: Vec<u8> = levels.flat_map(colour).collect();
    let write = || {
        let mut encoder = png::Encoder::new(BufWriter::new(File::create(path)?), size as u32, size as u32);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&pixels)?;
        writer.finish()
    };
    write().map_err(|error| format!("cannot write {path:?}: {error}"))
}

fn colour(level: f32) -> [u8; 3] {
    let position = level.clamp(0.0, 1.0) * (COLOURS.len() - 1) as f32;
    let below = (position as usize).min(COLOURS.len() - 2);
    let (from, to) = (COLOURS[below], COLOURS[below + 1]);
    [0, 1, 2].map(|channel| (from[channel] + (to[channel] - from[channel]) * (position - below as f32)) as u8)
}
