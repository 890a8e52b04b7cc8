//! The algorithm: which library calls are made on which parts of the matrix, and in what order.

use crate::matrix::Matrix;

/// Panels are named by their index.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// `potrf` on a diagonal tile.
    Factor {
        panel: usize,
        width: usize,
    },
    Update {
        call: Call,
        source: Part,
        target: Part,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Part {
    Diagonal(usize),
    Below(usize),
}

/// A BLAS call that reads one column-major matrix and updates another, which has `rows` × `columns` elements.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub routine: Routine,
    pub rows: usize,
    pub columns: usize,
    /// The source has `pitch` × `depth` elements.
    pub pitch: usize,
    pub depth: usize,
    /// The first row of the source that is used.
    pub top: usize,
}

/// S is the `columns` rows of the source from `top` on, and T is the `rows` rows under those.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Routine {
    /// target ← target · S⁻ᵀ, with S lower triangular.
    Trsm,
    /// target −= S · Sᵀ, in the lower triangle.
    Syrk,
    /// target −= T · Sᵀ.
    Gemm,
}

/// Right-looking, with look-ahead: a panel is factored as soon as it has had its last update, so that this slow, narrow
/// work runs beside the wide updates of the panels to its right.
pub(crate) fn steps(matrix: &Matrix) -> Vec<Step> {
    let panels = &matrix.panels;
    let factor = |panel: usize| Step::Factor { panel, width: panels[panel].width };
    let solve = |panel: usize| {
        let (rows, columns) = (panels[panel].height, panels[panel].width);
        let call = Call { routine: Routine::Trsm, rows, columns, pitch: columns, depth: columns, top: 0 };
        Step::Update { call, source: Part::Diagonal(panel), target: Part::Below(panel) }
    };
    let update = |from: usize, to: usize| {
        let (pitch, depth, columns) = (panels[from].height, panels[from].width, panels[to].width);
        let top = panels[to].start - panels[from + 1].start;
        [(Routine::Syrk, columns, Part::Diagonal(to)), (Routine::Gemm, panels[to].height, Part::Below(to))].map(
            |(routine, rows, target)| Step::Update {
                call: Call { routine, rows, columns, pitch, depth, top },
                source: Part::Below(from),
                target,
            },
        )
    };

    let mut steps = vec![factor(0), solve(0)];
    for next in 1..panels.len() {
        let [diagonal, below] = update(next - 1, next);
        steps.extend([diagonal, factor(next), below, solve(next)]);
        steps.extend((next + 1..panels.len()).flat_map(|later| update(next - 1, later)));
    }
    // The last panel has nothing under its diagonal tile.
    steps.retain(|step| !matches!(step, Step::Update { call: Call { rows: 0, .. }, .. }));
    steps
}
