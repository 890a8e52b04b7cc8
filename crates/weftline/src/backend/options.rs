//! Reading compiler options as users write them: one to an element, several to an element, or one across two.

/// The options one by one, each with its argument: `-D N = unsigned char`, `-I my headers`.
///
/// A word starts an option if it begins with `@`, or with a dash and a letter or another dash, outside quotes and
/// parentheses. Any other belongs to the option before it.
pub(super) fn split(elements: &[String]) -> Vec<String> {
    let mut options: Vec<String> = Vec::new();
    for element in elements {
        let (mut is_quoted, mut depth) = (false, 0);
        options.last_mut().into_iter().for_each(|last| last.push(' '));
        for word in element.split_inclusive(char::is_whitespace) {
            let is_flag = |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '-');
            let starts =
                !is_quoted && depth <= 0 && (word.starts_with('@') || word.strip_prefix('-').is_some_and(is_flag));
            match options.last_mut() {
                Some(last) if !starts => last.push_str(word),
                _ => options.push(word.into()),
            }
            is_quoted ^= word.matches('"').count() % 2 == 1;
            depth += word.matches('(').count() as isize - word.matches(')').count() as isize;
        }
    }
    options.iter().map(|option| option.trim().to_owned()).filter(|option| !option.is_empty()).collect()
}

/// What follows the first of `flags` that `option` starts with, without the `=`, spaces and quotes around it.
pub(super) fn argument<'a>(option: &'a str, flags: &[&str]) -> Option<&'a str> {
    let rest = flags.iter().find_map(|flag| option.strip_prefix(flag))?;
    Some(rest.strip_prefix('=').unwrap_or(rest).trim().trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_that_is_no_flag_belongs_to_the_option_before_it() {
        let elements = [" -DA=unsigned char  -DB=a - 1 -w", "-D", "C=(a -b)", "-DD=\"x -y\" -I my dir", "", "@more"];
        let expected = ["-DA=unsigned char", "-DB=a - 1", "-w", "-D C=(a -b)", "-DD=\"x -y\"", "-I my dir", "@more"];
        assert_eq!(split(&elements.map(String::from)), expected);
    }
}
