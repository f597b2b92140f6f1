//! Keeps names that come from outside as plain text.

use std::borrow::Cow;

use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

/// Replaces what a terminal would act on instead of showing.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.contains(acts) { text.replace(acts, "?").into() } else { text.into() }
}

/// Printable text of at most `width` columns, cut in the middle, where names differ least.
pub fn shorten(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width || width < 5 {
        return text.unicode_truncate(width).0.to_owned();
    }
    let tail = (width - 2) / 3;
    format!("{}..{}", text.unicode_truncate(width - 2 - tail).0, text.unicode_truncate_start(tail).0)
}

/// As NVML writes it.
pub fn gpu_uuid(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

/// A C++ symbol as it was written, and any other as it is.
pub fn demangled(symbol: &str) -> Cow<'_, str> {
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    parsed.and_then(|parsed| parsed.demangle().ok()).map_or(symbol.into(), Cow::from)
}

/// A C++ function without its return type, namespaces and parameters, which fill a narrow column and tell little.
pub fn brief(name: &str) -> Cow<'_, str> {
    if !name.contains("::") && !name.starts_with("void ") {
        return name.into();
    }
    let (mut short, mut depth) = (String::new(), 0);
    for piece in
        name.trim_start_matches("void ").replace("(anonymous namespace)::", "").split_inclusive([':', '(', '<', '>'])
    {
        short.push_str(piece);
        match piece.chars().last() {
            Some('(') if depth == 0 => return short.trim_end_matches('(').to_owned().into(),
            Some('<') => depth += 1,
            Some('>') => depth -= 1,
            _ if short.ends_with("::") => short.truncate(
                short.trim_end_matches(':').trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len(),
            ),
            _ => {}
        }
    }
    short.into()
}

/// Splits `worker-12` into `worker-` and 12, which is also the order in which people expect names.
pub fn split_number(name: &str) -> (&str, Option<u64>) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem, name[stem.len()..].parse().ok())
}

/// What like-named threads have in common: the name without the digits at its end.
pub fn pool_of(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || "-_#/: ".contains(c))
}

/// The valid name that `given` most resembles.
pub fn nearest<'a>(given: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&given, name);
    valid.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) > 0.7)
}

/// The end of a message about a name that is not among the valid ones.
pub fn suggest<'a>(given: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let valid: Vec<_> = valid.into_iter().collect();
    match nearest(given, valid.iter().copied()) {
        Some(name) => format!("did you mean `{name}`? (valid: {})", valid.join(", ")),
        None if valid.is_empty() => "there are none".to_owned(),
        None => format!("valid: {}", valid.join(", ")),
    }
}
