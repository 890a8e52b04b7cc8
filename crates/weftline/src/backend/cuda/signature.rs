//! The types of a kernel's parameters, from the compiler.
//!
//! Templates are put after the source that turn a kernel's type into a list of facts about each parameter. The list
//! is the argument of one more template, whose mangled name NVRTC gives. So nothing runs, and nothing is guessed.

use super::names;
use crate::backend::{Parameter, ParameterKind, Scalar, Type};

/// Its names are reserved ones, which no macro of the user's may have.
const TEMPLATES: &str = include_str!("signature.cuh");
const FACTS: &str = "__weftline_parameter<";

/// The scalars of C++, and the names of their vectors.
const NUMBERS: [(&str, &str, Scalar); 14] = {
    use Scalar::*;
    let is_long_wide = size_of::<std::ffi::c_long>() == 8;
    [
        ("bool", "", Bool),
        ("char", "", I8),
        ("signed char", "char", I8),
        ("unsigned char", "uchar", U8),
        ("short", "short", I16),
        ("unsigned short", "ushort", U16),
        ("int", "int", I32),
        ("unsigned", "uint", U32),
        ("long", "long", if is_long_wide { I64 } else { I32 }),
        ("unsigned long", "ulong", if is_long_wide { U64 } else { U32 }),
        ("long long", "longlong", I64),
        ("unsigned long long", "ulonglong", U64),
        ("float", "float", F32),
        ("double", "double", F64),
    ]
};

/// The source, followed by what [`question`] needs.
pub(super) fn with_templates(source: &str) -> String {
    let mut text = format!("{source}\n\n{TEMPLATES}");
    for (name, vector, scalar) in NUMBERS {
        let vectors = (1..=4).filter(|_| !vector.is_empty()).map(|lanes| (format!("{vector}{lanes}"), lanes));
        for (name, lanes) in [(name.to_owned(), 1)].into_iter().chain(vectors) {
            // The source may have made a macro of the name, as in `#define float double`.
            text.extend(name.split(' ').map(|word| format!("#undef {word}\n")));
            text += &format!("__WEFTLINE_NUMBER({name}, {}, {lanes})\n", scalar.code());
        }
    }
    text
}

/// The expression whose lowered name describes the kernel that `expression` names.
pub(super) fn question(expression: &str) -> String {
    format!("__weftline_answer<decltype(__weftline_describe({expression}))>")
}

/// The parameters that such a lowered name describes.
pub(super) fn parameters(answer: &str) -> Option<Vec<Parameter>> {
    names::demangled(answer)?.split(FACTS).skip(1).map(parameter).collect()
}

/// From `1, 8, 4, 4, 10, 1, float const*>, `: the facts, the type, and what leads to the next parameter.
fn parameter(facts: &str) -> Option<Parameter> {
    let mut fields = facts.splitn(7, ',');
    let mut number = || fields.next()?.trim_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().ok();
    let kind = *[ParameterKind::Value, ParameterKind::Range, ParameterKind::ConstRange].get(number()?)?;
    let own_size = number()?;
    let data_type =
        Type { size: number()?, alignment: number()?, scalar: Scalar::from_code(number()?), lanes: number()? };
    let (rest, mut depth) = (fields.next()?, 1);
    let end = rest.find(|c| {
        depth += i32::from(c == '<') - i32::from(c == '>');
        depth == 0
    })?;
    let type_name = [" const", " volatile", " restrict"]
        .iter()
        .fold(rest[..end].trim().to_owned(), |name, word| name.replace(word, ""));
    let (type_name, data_type) = (Some(type_name), Some(data_type).filter(|of| of.size > 0));
    Some(Parameter { type_name, data_type, ..Parameter::new(kind, Some(own_size)) })
}
