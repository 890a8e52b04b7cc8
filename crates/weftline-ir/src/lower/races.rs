//! A phase may not read the shared memory that it writes, apart from the element that each item is given.
//!
//! A pointer that is assigned after a phase may reach it in a loop's next round, so this is settled when all is lowered.

use std::collections::{HashMap, HashSet};

use super::{Lowering, Result};
use crate::ir::{self, Expr, Place, Root, Space, Statement, VariableId};

/// What a phase does with its group's memory.
pub(super) struct Footprint {
    /// The arrays of which it is given elements.
    written: Vec<VariableId>,
    /// The pointers from outside it, through which it reaches anything else.
    followed: HashSet<VariableId>,
    position: (&'static str, u32),
}

impl Lowering {
    /// Notes the phase whose closure is the current block from `start` on, and which is given the elements `own`.
    ///
    /// The variables from `first` on are the closure's. Those that are pointers get only addresses that it takes itself,
    /// and taking one counts as a read.
    pub(super) fn note_footprint(&mut self, start: usize, first: VariableId, own: &[&Place]) {
        let (written, mut followed) =
            (own.iter().filter_map(|place| self.group_pointer(place)).collect(), HashSet::new());
        let mut note = |expr: &Expr| {
            if let Expr::Load(place) | Expr::Address(place) = expr
                && !own.iter().any(|element| element.holds(place))
            {
                followed.extend(self.group_pointer(place).filter(|pointer| *pointer < first));
            }
        };
        ir::visit(&self.body[start..], &mut |statement| {
            statement.expressions().into_iter().for_each(|expr| expr.visit(&mut note));
        });
        self.group.footprints.push(Footprint { written, followed, position: self.position });
    }

    fn group_pointer(&self, place: &Place) -> Option<VariableId> {
        place.variable().filter(|id| self.variables[*id].pointer.is_some_and(|access| access.space == Space::Group))
    }

    /// A pointer counts as pointing to all that it is ever assigned.
    pub(super) fn check_footprints(&mut self) -> Result<()> {
        let mut derived = HashMap::<VariableId, Vec<VariableId>>::new();
        ir::visit(&self.body, &mut |statement| {
            if let Statement::Assign(Place { root: Root::Variable(pointer), .. }, Expr::Address(place)) = statement
                && let Some(source) = self.group_pointer(place)
            {
                derived.entry(source).or_default().push(*pointer);
            }
        });
        let mut aliases = HashMap::new();
        for Footprint { written, followed, position } in std::mem::take(&mut self.group.footprints) {
            for array in written {
                if !aliases.entry(array).or_insert_with(|| pointers_into(array, &derived)).is_disjoint(&followed) {
                    self.position = position;
                    return self.reject(
                        "a phase may be reading the `Shared` that it writes; give each `Shared` a reference of its own",
                    );
                }
            }
        }
        Ok(())
    }
}

/// `derived` has, for each pointer, those that are assigned an address behind it.
fn pointers_into(array: VariableId, derived: &HashMap<VariableId, Vec<VariableId>>) -> HashSet<VariableId> {
    let (mut found, mut pending) = (HashSet::new(), vec![array]);
    while let Some(pointer) = pending.pop() {
        if found.insert(pointer) {
            pending.extend(derived.get(&pointer).map_or(&[][..], Vec::as_slice));
        }
    }
    found
}
