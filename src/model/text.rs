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
