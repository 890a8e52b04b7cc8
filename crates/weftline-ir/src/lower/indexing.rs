//! Indices and ranges, each with its check.

use super::values::{Base, Handle, Location, Slice, Value};
use super::{Lowering, Result};
use crate::ir::{Check, Expr, Kind};
use crate::syntax::{Expr as Syntax, Line, Operator, Range};
use crate::types::Scalar;

const UNREACHED: Location = Location::Fixed(Value::Never);

impl Lowering {
    pub(super) fn index(&mut self, base: &'static Syntax, index: &'static Syntax, line: Line) -> Result<Location> {
        let base = self.location(base).and_then(|base| self.referent(base))?;
        if let Location::Fixed(Value::Handle(Handle::Parameter(parameter))) = base
            && let Kind::Table { rank } | Kind::Near { rank, .. } = self.parameters[parameter].kind
        {
            let Some(position) = self.position_in(index, rank)? else { return Ok(UNREACHED) };
            self.at_line(line);
            return match self.parameters[parameter].kind {
                Kind::Near { radius, .. } => self.neighbour(parameter, radius, position),
                _ => self
                    .table_offset(parameter, position)
                    .map(|offset| Location::Data(self.element(self.parameters[parameter].variables[0], offset))),
            };
        }
        let slice = self.slice_behind(base)?;
        let Some([index]) = self.operand_array([index])? else { return Ok(UNREACHED) };
        self.at_line(line);
        let index = self.element_index(index, &slice.len)?;
        Ok(Location::Data(self.element_of(&slice, index)))
    }

    pub(super) fn slice_behind(&mut self, location: Location) -> Result<Slice> {
        let location = self.referent(location)?;
        let location = self.dereference(&location)?.unwrap_or(location);
        location.as_slice().map_or_else(|| self.mismatch("an array or a slice"), Ok)
    }

    pub(super) fn fixed_size(&mut self, name: &'static str, value: Value) -> Result<Expr> {
        self.typed(value, Scalar::U64).and_then(|value| self.fixed(name, value))
    }

    pub(super) fn checked_index(&mut self, index: Value, len: &Expr) -> Result<Expr> {
        let index = self.fixed_size("index", index)?;
        let outside = Expr::binary(Operator::Ge, index.clone(), len.clone());
        self.fault_if(outside, Check::Index, [index.clone(), len.clone()]).map(|()| index)
    }

    /// As `checked_index`, for an index that only finds an element. In a loop over a slice it gets a variable of its own,
    /// so that the printer may put off its check.
    fn element_index(&mut self, index: Value, len: &Expr) -> Result<Expr> {
        let mut index = self.typed(index, Scalar::U64)?;
        if self.loops_over_slices > 0
            && self.truth_of(&Expr::binary(Operator::Ge, index.clone(), len.clone())).is_none()
        {
            index = Expr::Load(self.define("index", index)?);
            self.indices.push(self.variables.len() - 1);
        }
        self.checked_index(Value::Data(index), len)
    }

    /// The elements of an index such as `[i, j]`.
    fn position_in(&mut self, index: &'static Syntax, rank: usize) -> Result<Option<Vec<Value>>> {
        if let Syntax::Array(_, elements) = index
            && elements.len() == rank
        {
            return self.operands(*elements);
        }
        let slice = self.location(index).and_then(|array| self.slice_behind(array))?;
        if slice.len != Expr::size(rank) {
            return self.mismatch("a position");
        }
        Ok(Some((0..rank).map(|axis| Value::Data(Expr::Load(self.element_of(&slice, Expr::size(axis))))).collect()))
    }

    /// Of the element, row or plane of a table at this position.
    fn table_offset(&mut self, parameter: usize, position: Vec<Value>) -> Result<Expr> {
        let (_, words) = self.pointer_and_words(parameter);
        let (shape, pitches) = words.split_at(words.len().div_ceil(2));
        let mut offset = Expr::size(0);
        for (axis, index) in position.into_iter().enumerate() {
            let index = self.element_index(index, &shape[axis])?;
            let step =
                pitches.get(axis).map_or(index.clone(), |pitch| Expr::binary(Operator::Mul, index, pitch.clone()));
            offset = Expr::binary(Operator::Add, offset, step);
        }
        Ok(offset)
    }

    /// The table has two dimensions.
    pub(super) fn table_row(&mut self, parameter: usize, row: Value) -> Result<Value> {
        let (pointer, words) = self.pointer_and_words(parameter);
        let start = self.table_offset(parameter, vec![row]).and_then(|start| self.fixed("start", start))?;
        let slice = Slice { base: Base::Pointer(pointer), start, len: words[1].clone() };
        Ok(Value::reference(Location::Slice(slice), false))
    }

    fn neighbour(&mut self, parameter: usize, radius: usize, position: Vec<Value>) -> Result<Location> {
        let mut offsets = Vec::new();
        for offset in position {
            let offset = self.typed(offset, Scalar::I64).and_then(|offset| self.fixed("offset", offset))?;
            let beyond = |operator, limit| Expr::binary(operator, offset.clone(), Expr::integer(Scalar::I64, limit));
            let limit = radius as i128;
            let outside = Expr::binary(Operator::BitOr, beyond(Operator::Lt, -limit), beyond(Operator::Gt, limit));
            self.fault_if(outside, Check::Offset, [offset.clone(), Expr::size(radius)])?;
            offsets.push(offset.cast(Scalar::I32));
        }
        let value = Expr::Neighbour(self.parameters[parameter].ty.clone(), parameter, offsets);
        self.define("neighbour", value).map(Location::Data)
    }

    pub(super) fn subslice(&mut self, base: &'static Syntax, range: &'static Range, line: Line) -> Result<Location> {
        let slice = self.location(base).and_then(|base| self.slice_behind(base))?;
        let Some(mut bounds) = self.operands(range.start.into_iter().chain(range.end))? else { return Ok(UNREACHED) };
        self.at_line(line);
        let end = range.end.and_then(|_| bounds.pop());
        let start = bounds.pop().map_or(Ok(Expr::size(0)), |start| self.fixed_size("start", start))?;
        let end = match end {
            None => slice.len.clone(),
            Some(last) if range.inclusive => {
                Expr::binary(Operator::Add, self.checked_index(last, &slice.len)?, Expr::size(1))
            }
            Some(end) => {
                let end = self.fixed_size("end", end)?;
                let outside = Expr::binary(Operator::Gt, end.clone(), slice.len.clone());
                self.fault_if(outside, Check::RangeEnd, [end.clone(), slice.len.clone()]).map(|()| end)?
            }
        };
        let reversed = Expr::binary(Operator::Gt, start.clone(), end.clone());
        self.fault_if(reversed, Check::RangeOrder, [start.clone(), end.clone()])?;
        let len = self.length(Expr::binary(Operator::Sub, end, start.clone()))?;
        let start = self.fixed("start", Expr::binary(Operator::Add, slice.start, start))?;
        Ok(Location::Slice(Slice { base: slice.base, start, len }))
    }
}
