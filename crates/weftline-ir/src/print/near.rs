//! What an item is given for a `Near` parameter, and how it finds a neighbour.
//!
//! It knows how far it is from each edge, as a small number that stops at the radius. With offsets that are constants,
//! as they nearly always are, the compiler is left with one selection for each neighbour that may lie beyond an edge.

use super::Unit;
use super::entry::{COORDINATES, word};
use super::text::Text;
use crate::pass::{Edge, Neighbourhood};
use crate::types::Type;

/// All that the struct and its function depend on.
#[derive(PartialEq)]
pub(super) struct Layout {
    ty: Type,
    rank: usize,
    edge: Edge,
    apart: [bool; 3],
}

impl Unit {
    /// The number after `near` and `neighbour` in the names of the struct and its function.
    pub(super) fn layout(&mut self, ty: &Type, rank: usize, near: &Neighbourhood) -> usize {
        let edge = if let Edge::Padded(_) = near.edge { Edge::Padded(0) } else { near.edge };
        let layout = Layout { ty: ty.clone(), rank, edge, apart: near.apart };
        if let Some(known) = self.neighbourhoods.iter().position(|known| *known == layout) {
            return known;
        }
        let (number, ty, pieces) = (self.neighbourhoods.len(), self.type_name(ty), near.pieces.len());
        self.neighbourhoods.push(layout);

        let mut text = Text::default();
        text.open(format!("struct near{number}"));
        text.line(format!("const GLOBAL {ty}* centre;"));
        text.line(format!("i32 before[{rank}], after[{rank}];"));
        text.line(format!("i64 len[{rank}], pitch[{rank}];"));
        if pieces > 1 {
            text.line(format!("const GLOBAL {ty}* piece[{pieces}];"));
            text.line(format!("u64 centre_in[{pieces}];"));
        }
        if let Edge::Padded(_) = edge {
            text.line(format!("{ty} padding;"));
        }
        text.close();
        self.definitions.line(format!("{};", text.to_string().trim_end()));

        let (mut text, offsets) = (Text::default(), (0..rank).map(|axis| format!(", i32 o{axis}")));
        text.open(format!(
            "FUNCTION {ty} neighbour{number}(const struct near{number} n{})",
            offsets.collect::<String>()
        ));
        text.line(if pieces > 1 { "i64 distance = 0; u32 piece = 0;" } else { "i64 distance = 0;" });
        for (axis, apart) in near.apart[3 - rank..].iter().enumerate() {
            let (offset, before, after, len) =
                (format!("o{axis}"), format!("n.before[{axis}]"), format!("n.after[{axis}]"), format!("n.len[{axis}]"));
            let (under, over) =
                (format!("({offset} < 0 && {offset} < -{before})"), format!("({offset} > 0 && {offset} > {after})"));
            let moved = match edge {
                Edge::Nearest => format!("{under} ? -{before} : {over} ? {after} : {offset}"),
                Edge::Wrap { repeatedly: false } => {
                    format!("{under} ? {offset} + {len} : {over} ? {offset} - {len} : {offset}")
                }
                Edge::Wrap { repeatedly: true } => format!(
                    "{under} ? {len} - 1 - (-{offset} - {before} - 1) % {len} - {before} \
                     : {over} ? ({offset} - {after} - 1) % {len} + {after} + 1 - {len} : {offset}"
                ),
                Edge::Padded(_) => {
                    text.line(format!("if ({under} || {over}) return n.padding;"));
                    offset
                }
            };
            text.line(format!("distance += (i64)({moved}) * n.pitch[{axis}];"));
            if *apart {
                text.line(format!("piece = 2 * piece + ({under} || {over});"));
            }
        }
        for piece in 1..pieces {
            text.line(format!("if (piece == {piece}) return n.piece[{piece}][n.centre_in[{piece}] + distance];"));
        }
        text.line("return n.centre[distance];");
        text.close();
        self.definitions.append(&text);
        number
    }
}

/// Declares `name`, for the item at the current coordinates.
pub(super) fn declare(
    text: &mut Text,
    name: &str,
    layout: usize,
    [rank, radius]: [usize; 2],
    near: &Neighbourhood,
    memories: &[String],
) {
    text.line(format!("struct near{layout} {name};"));
    let (mut index, mut pitch) = (Vec::new(), String::from("1"));
    for (axis, dimension) in (3 - rank..3).enumerate().rev() {
        let (at, len) =
            (format!("({} + {})", word(near.start[dimension]), COORDINATES[dimension]), word(near.shape[dimension]));
        let capped = |distance: &str| format!("{distance} < {radius} ? (i32){distance} : {radius}");
        text.line(format!("{name}.before[{axis}] = {};", capped(&at)));
        text.line(format!("{name}.after[{axis}] = {};", capped(&format!("({len} - 1 - {at})"))));
        text.line(format!("{name}.len[{axis}] = {len}; {name}.pitch[{axis}] = {pitch};"));
        index.push(if dimension == 2 { at } else { format!("{at} * {pitch}") });
        pitch = if dimension == 2 { len } else { format!("{pitch} * {len}") };
    }
    let index = index.join(" + ");
    for (piece, (memory, offset)) in near.pieces.iter().enumerate() {
        let (memory, centre) = (&memories[*memory as usize], format!("{} + {index}", word(*offset)));
        text.line(match piece {
            0 => format!("{name}.centre = {memory} + ({centre});"),
            _ => format!("{name}.piece[{piece}] = {memory}; {name}.centre_in[{piece}] = {centre};"),
        });
    }
    if let Edge::Padded(value) = near.edge {
        text.line(format!("{name}.padding = value{value};"));
    }
}
