//! Asking a compiler many questions at once, when any one of them can make it refuse them all.

/// An answer for each question that `ask` can answer. A set that it refuses is asked again in halves.
pub(super) fn ask_together<Q, A>(questions: &[Q], ask: &impl Fn(&[Q]) -> Option<Vec<A>>) -> Vec<Option<A>> {
    if questions.is_empty() {
        return Vec::new();
    }
    match ask(questions).filter(|answers| answers.len() == questions.len()) {
        Some(answers) => answers.into_iter().map(Some).collect(),
        None if questions.len() == 1 => vec![None],
        None => questions.chunks(questions.len().div_ceil(2)).flat_map(|half| ask_together(half, ask)).collect(),
    }
}
