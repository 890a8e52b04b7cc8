//! The entry point, which shares a pass's items out among threads, in each of the [`Form`]s.

use super::Unit;
use super::calls::{Items, Total};
use super::folds::{TEAM, WARP};
use super::statements::votes;
use super::text::Text;
use crate::pass::{Form, Grid, LEAF, Pass, Repeated, Stage, TILE_ITEMS, Word};

/// The variables that hold an item's position in its grid.
pub(super) const COORDINATES: [&str; 3] = ["plane", "row", "column"];

pub(super) fn word(word: Word) -> String {
    match word {
        Word::Literal(value) => format!("(u64){value}"),
        Word::Given(index) => format!("size{index}"),
    }
}

/// Declares `plane` and `row` from `line`, which counts the rows of all planes.
fn split_line(text: &mut Text, grid: &Grid) {
    let rows = word(grid.shape[1]);
    text.line(match grid.rank {
        3 => format!("const u64 plane = line / {rows}, row = line - plane * {rows};"),
        _ => "const u64 plane = 0, row = line;".into(),
    });
}

/// Declares `columns`, and the `lines` of all planes.
fn declare_shape(text: &mut Text, grid: &Grid) {
    let [planes, rows, columns] = grid.shape.map(word);
    let lines = [String::from("1"), rows.clone(), format!("{planes} * {rows}")];
    text.line(format!("const u64 lines = {}, columns = {columns};", lines[grid.rank - 1]));
}

/// Declares the coordinates of the item with this number, which fits in 32 bits.
fn locate(text: &mut Text, grid: &Grid, number: &str) {
    text.line(match grid.rank {
        1 => format!("const u64 line = 0, column = {number};"),
        _ => format!("const u64 line = {number} / (u32)columns, column = {number} % (u32)columns;"),
    });
    split_line(text, grid);
}

impl Unit {
    /// With the items of a work-group.
    pub(super) fn entry(&mut self, pass: &Pass, name: &str) -> (Text, usize) {
        let (mut body, stages) = (Text::default(), Repeated::written(&pass.stages));
        let memories: Vec<_> =
            pass.memories.iter().map(|memory| self.names.fresh(&format!("{}_data", memory.name))).collect();
        let threads = match pass.form {
            Form::Tiles { lanes, each, stacked } => {
                self.tiles(&mut body, stages[0], &memories, [lanes, each], stacked);
                TILE_ITEMS
            }
            Form::OneGroup { threads, capacity } => {
                let mut group =
                    OneGroup { memories: &memories, threads, capacity, votes: !pass.ends_on_any_data(), bytes: 0 };
                group.votes &= stages.len() > 1 || matches!(pass.stages[0], Repeated::Times(..));
                group.votes &= pass.calls().any(|call| !call.kernel.sites.is_empty());
                let mut steps = Text::default();
                group.stages(self, &mut steps, &pass.stages);
                body.line(format!("SHARED u64 scratch[{}];", (group.bytes / 8).max(1)));
                if group.votes {
                    self.declare_votes(&mut body);
                }
                body.append(&steps);
                threads
            }
            Form::Groups => self.groups(&mut body, stages[0], &memories),
            Form::Host => unreachable!("the host runs compiled Rust"),
        };

        let mut parameters = Vec::new();
        for (memory, name) in pass.memories.iter().zip(&memories) {
            let ty = self.type_name(&memory.ty);
            parameters.push(match memory.written {
                false => format!("const GLOBAL {ty}* RESTRICT {name}"),
                // Other threads may write it too, which `restrict` would let the compiler overlook.
                true => format!("GLOBAL {ty}* {name}"),
            });
        }
        parameters.extend(
            pass.values.iter().enumerate().map(|(index, ty)| format!("const {} value{index}", self.type_name(ty))),
        );
        parameters.extend((0..pass.words).map(|index| format!("const u64 size{index}")));
        parameters.extend((!self.sites.is_empty()).then(|| "GLOBAL struct fault* fault".into()));
        let mut text = Text::default();
        text.open(format!("KERNEL({threads}) void {name}({})", parameters.join(", ")));
        text.append(&body);
        text.close();
        (text, threads)
    }

    fn declare_votes(&mut self, text: &mut Text) {
        text.line("SHARED u32 votes[2];");
        text.line("u32 round = 0;");
        if !self.is_cuda() {
            text.line("if (ITEM == 0) votes[0] = votes[1] = 0;");
            text.line("BARRIER();");
        }
    }

    fn groups(&mut self, text: &mut Text, stage: &Stage, memories: &[String]) -> usize {
        let kernel = Repeated::written(&stage.calls)[0].kernel;
        for (index, id) in kernel.group_memory.iter().enumerate() {
            text.line(format!("SHARED {} shared{index};", self.type_name(&kernel.variables[*id].ty)));
        }
        if votes(kernel) {
            self.declare_votes(text);
        }
        let items = Items::new(self, stage, memories);
        items.load_values(text);
        declare_shape(text, &stage.grid);
        locate(text, &stage.grid, "GROUP");
        items.run(self, text);
        kernel.group_items().expect("it is written for a group")
    }

    fn tiles(&mut self, text: &mut Text, stage: &Stage, memories: &[String], [lanes, each]: [usize; 2], stacked: bool) {
        let (items, width, segments) = (Items::new(self, stage, memories), lanes * each, TILE_ITEMS / lanes);
        declare_shape(text, &stage.grid);
        text.line(format!("const u32 lane = ITEM % {lanes}, segment = ITEM / {lanes};"));
        text.line(format!("const u64 across = (columns + {}) / {width};", width - 1));
        let number = format!("(u64)GROUP * {segments} + segment");
        text.line(match (stage.grid.rank, stacked) {
            (1, _) => format!("const u64 line = 0, along = {number};"),
            (_, true) => format!(
                "const u64 line = (u64)(GROUP / (u32)across) * {segments} + segment, along = GROUP % (u32)across;"
            ),
            (_, false) => format!("const u64 line = ({number}) / across, along = {number} - line * across;"),
        });
        split_line(text, &stage.grid);
        text.line(format!("const u64 first = along * {width} + lane;"));
        items.load_values(text);
        items.declare(self, text, each);

        let for_each = |text: &mut Text, guard: &str, body: &mut dyn FnMut(&mut Text)| {
            text.line("#pragma unroll");
            text.open(format!("for (u32 k = 0; k < {each}; k++)"));
            text.line(format!("const u64 column = first + k * {lanes};"));
            text.open(guard);
            body(text);
            text.close();
            text.close();
        };
        if each > 1 {
            // All loads come first and all stores last, so that many are in flight at once.
            text.open(format!("if (line < lines && first + {} < columns)", width - lanes));
            for_each(text, "", &mut |text| items.load(text));
            for_each(text, "", &mut |text| items.run(self, text));
            for_each(text, "", &mut |text| items.store(text));
            text.otherwise();
        }
        for_each(text, "if (line < lines && column < columns)", &mut |text| {
            items.load(text);
            items.run(self, text);
            items.store(text);
        });
        if each > 1 {
            text.close();
        }
        self.fold_segments(text, &items, [lanes, each]);
    }

    /// Folds each segment's terms, and stores the result as its leaf's.
    fn fold_segments(&mut self, text: &mut Text, items: &Items<'_>, [lanes, each]: [usize; 2]) {
        let team = lanes.min(if self.is_cuda() { WARP } else { TEAM });
        let is_one_warp = self.is_cuda() && lanes <= WARP;
        let totals = || items.totals.iter().enumerate();
        for (index, Total { fold, .. }) in totals() {
            self.fold_array(text, *fold, &format!("terms{index}"), each);
            if !is_one_warp {
                text.line(format!("SHARED {} folded{index}[{TILE_ITEMS}];", fold.of.name()));
                text.line(format!("folded{index}[ITEM] = terms{index}[0];"));
            }
        }
        if !is_one_warp && !items.totals.is_empty() {
            text.line("BARRIER();");
            for (index, Total { fold, .. }) in totals() {
                let (function, own) = (self.fold_strided(*fold, lanes / team), format!("folded{index}[ITEM]"));
                let target = if self.is_cuda() { format!("terms{index}[0]") } else { own };
                text.line(format!(
                    "if (lane < {team}) {target} = {function}(folded{index}, ITEM, {team}, {TILE_ITEMS});"
                ));
            }
            if !self.is_cuda() {
                text.line("BARRIER();");
            }
        }
        for (index, Total { fold, view }) in totals() {
            let result = if self.is_cuda() {
                let function = self.fold_warp(*fold, team);
                text.line(format!("if (lane < {team}) terms{index}[0] = {function}(terms{index}[0]);"));
                format!("terms{index}[0]")
            } else {
                format!("{}(folded{index}, ITEM, 1, {TILE_ITEMS})", self.fold_strided(*fold, team))
            };
            let leaf = items.element(view, "line * across + along");
            text.line(format!("if (lane == 0 && line < lines && along < across) {leaf} = {result};"));
        }
    }
}

struct OneGroup<'a> {
    memories: &'a [String],
    threads: usize,
    capacity: usize,
    /// Whether the group must stop after a fault, since a later stage might not end on what it has left.
    votes: bool,
    /// Of `scratch`.
    bytes: usize,
}

impl OneGroup<'_> {
    fn stages(&mut self, unit: &mut Unit, text: &mut Text, stages: &[Repeated<Stage>]) {
        for stage in stages {
            match stage {
                Repeated::Once(stage) => {
                    text.open("");
                    self.stage(unit, text, stage);
                }
                Repeated::Times(count, stages) => {
                    text.line("#pragma unroll 1");
                    text.open(format!("for (u32 time = 0; time < {count}; time++)"));
                    self.stages(unit, text, stages);
                }
            }
            text.close();
        }
    }

    fn stage(&mut self, unit: &mut Unit, text: &mut Text, stage: &Stage) {
        let items = Items::new(unit, stage, self.memories);
        let literal = |word| if let Word::Literal(value) = word { Some(value as usize) } else { None };
        let shape = literal(stage.grid.shape[0]).zip(literal(stage.grid.shape[1])).zip(literal(stage.grid.shape[2]));
        let (count, leaves) = shape.map_or((self.capacity, LEAF), |((planes, rows), columns)| {
            (planes * rows * columns, planes * rows * columns.div_ceil(LEAF))
        });

        declare_shape(text, &stage.grid);
        items.load_values(text);
        let mut bytes = 0;
        for (index, Total { fold, .. }) in items.totals.iter().enumerate() {
            let ty = fold.of.name();
            text.line(format!("LOCAL {ty}* const items{index} = (LOCAL {ty}*)(scratch + {});", bytes / 8));
            text.line(format!("LOCAL {ty}* const leaves{index} = items{index} + {count};"));
            bytes += ((count + leaves) * fold.of.size()).next_multiple_of(8);
        }
        self.bytes = self.bytes.max(bytes);
        text.line("bool faulted = false;");
        text.line("#pragma unroll 1");
        text.open(format!("for (u32 item = ITEM; item < (u32)(lines * columns); item += {})", self.threads));
        locate(text, &stage.grid, "item");
        text.line("const u32 k = 0;");
        items.declare(unit, text, 1);
        items.load(text);
        items.run(unit, text);
        items.store(text);
        (0..items.totals.len()).for_each(|index| text.line(format!("items{index}[item] = terms{index}[0];")));
        text.line("faulted |= !ok;");
        text.close();
        text.line(if self.votes {
            format!("if ({}(faulted, votes, &round)) return;", unit.vote())
        } else {
            "BARRIER();".into()
        });
        if items.totals.is_empty() {
            return;
        }

        text.line(format!("const u32 across = ((u32)columns + {}) / {LEAF}, leaves = (u32)lines * across;", LEAF - 1));
        let (longest, start) =
            (shape.map_or(LEAF, |(_, columns)| columns.min(LEAF)), format!("leaf % across * {LEAF}"));
        let bounds = format!(
            "const u32 first = leaf / across * (u32)columns + {start}, \
             len = (u32)columns - {start} < {LEAF} ? (u32)columns - {start} : {LEAF};"
        );
        let result = |total: &Total| items.element(&total.view, "");
        if leaves == 1 {
            self.fold_rows(unit, text, &items, ["items", "1", &bounds], longest, &|_, total| result(total));
        } else {
            self.fold_rows(unit, text, &items, ["items", "leaves", &bounds], longest, &|index, _| {
                format!("leaves{index}[leaf]")
            });
            let bounds = "const u32 first = 0, len = leaves;";
            self.fold_rows(unit, text, &items, ["leaves", "1", bounds], leaves, &|_, total| result(total));
        }
    }

    /// Folds `count` runs of each total's array `from`, none longer than `longest`. `bounds` declares the `first` and
    /// the `len` of run number `leaf`.
    fn fold_rows(
        &self,
        unit: &mut Unit,
        text: &mut Text,
        items: &Items<'_>,
        [from, count, bounds]: [&str; 3],
        longest: usize,
        target: &dyn Fn(usize, &Total) -> String,
    ) {
        let (team, longest) = (if unit.is_cuda() { WARP } else { TEAM }, longest.next_power_of_two());
        let for_each_run = |text: &mut Text, body: &mut dyn FnMut(&mut Text, usize, &Total)| {
            text.open(format!(
                "for (u32 leaf = ITEM / {team}, lane = ITEM % {team}; leaf < {count}; leaf += {})",
                self.threads / team
            ));
            text.line(bounds);
            items.totals.iter().enumerate().for_each(|(index, total)| body(text, index, total));
            text.close();
            text.line("BARRIER();");
        };
        if unit.is_cuda() || longest > team {
            for_each_run(text, &mut |text, index, total| {
                let share = format!(
                    "{}({from}{index} + first, lane, {team}, len)",
                    unit.fold_strided(total.fold, longest.div_ceil(team))
                );
                if unit.is_cuda() {
                    let across = unit.fold_warp(total.fold, longest.min(team));
                    text.line(format!("const {} result{index} = {across}({share});", total.fold.of.name()));
                    text.line(format!("if (lane == 0) {} = result{index};", target(index, total)));
                } else {
                    text.line(format!("if (lane < len) {from}{index}[first + lane] = {share};"));
                }
            });
        }
        if !unit.is_cuda() {
            for_each_run(text, &mut |text, index, total| {
                let function = unit.fold_strided(total.fold, longest.min(team));
                text.line(format!(
                    "if (lane == 0) {} = {function}({from}{index} + first, 0, 1, len);",
                    target(index, total)
                ));
            });
        }
    }
}
