//! The end of what a launched command has printed.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::Extras;
use crate::ui::view::View;
use crate::ui::widgets::lanes::selected;
use crate::ui::widgets::{placeholder, put_start};

pub fn draw(view: &View, extras: &mut Extras, area: Rect, buffer: &mut Buffer) -> Vec<String> {
    let Some(path) = extras.log else { return Vec::new() };
    let lines = tail(path, if extras.is_focused { 256 << 10 } else { 8 << 10 }).unwrap_or_default();
    let lines: Vec<_> = lines.into_iter().filter(|(_, line)| view.matches(line)).collect();
    if lines.is_empty() {
        placeholder(buffer, area, "the command has printed nothing", view.theme);
    }
    let shown = &lines[extras.selection.show_last(lines.iter().map(|&(offset, _)| offset), area.height.into())];
    for ((offset, line), row) in shown.iter().zip(area.rows()) {
        put_start(buffer, row, line, Style::new());
        buffer.set_style(row, selected(extras.is_selected(*offset)));
    }
    vec![path.file_name().unwrap_or_default().to_string_lossy().into_owned()]
}

/// The last lines, each with its offset, as a terminal would leave them but without colours.
fn tail(path: &Path, most_bytes: u64) -> Option<Vec<(u64, String)>> {
    let file = File::open(path).ok()?;
    let (mut offset, mut bytes) =
        (file.metadata().ok()?.len().saturating_sub(most_bytes), vec![0; most_bytes as usize]);
    let length = file.read_at(&mut bytes, offset).ok()?;
    let line = |line: &[u8]| {
        offset += line.len() as u64;
        // A progress bar redraws its line after a carriage return.
        let last = line.trim_ascii_end().rsplit(|&byte| byte == b'\r').next().unwrap_or_default();
        (
            offset - line.len() as u64,
            anstream::adapter::strip_str(&String::from_utf8_lossy(last)).to_string().replace('\t', "    "),
        )
    };
    Some(bytes[..length].split_inclusive(|&byte| byte == b'\n').map(line).collect())
}
