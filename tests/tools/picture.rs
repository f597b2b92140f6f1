//! Turns a captured terminal screen into SVG: `tmux capture-pane -ep | picture COLUMNS ROWS [light]`.

use std::fmt::Write;

const CELL: (f64, f64) = (8.0, 17.0);
const MARGIN: f64 = 10.0;

fn colour(colour: vt100::Color, default: &str) -> String {
    const BASIC: [&str; 16] = [
        "000", "c33", "3a3", "b90", "36d", "b4b", "2aa", "ccc", "777", "f55", "5d5", "ec3", "69f", "e7e", "4cc", "fff",
    ];
    let step = |level: u8| if level == 0 { 0 } else { 55 + 40 * level };
    match colour {
        vt100::Color::Default => default.to_owned(),
        vt100::Color::Idx(index @ ..16) => format!("#{}", BASIC[usize::from(index)]),
        vt100::Color::Idx(index @ 232..) => format!("#{0:02x}{0:02x}{0:02x}", 8 + 10 * (index - 232)),
        vt100::Color::Idx(index) => {
            format!("#{:02x}{:02x}{:02x}", step((index - 16) / 36), step((index - 16) / 6 % 6), step((index - 16) % 6))
        }
        vt100::Color::Rgb(red, green, blue) => format!("#{red:02x}{green:02x}{blue:02x}"),
    }
}

/// The part of its cell that a drawing character fills: left, top, width and height.
fn shape(glyph: char) -> Option<[f64; 4]> {
    let eighths = "▁▂▃▄▅▆▇█".chars().position(|block| block == glyph).map(|index| (index + 1) as f64 / 8.0);
    eighths.map(|height| [0.0, 1.0 - height, 1.0, height]).or(match glyph {
        '─' => Some([0.0, 0.47, 1.0, 0.06]),
        '│' => Some([0.44, 0.0, 0.125, 1.0]),
        _ => None,
    })
}

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [columns, rows, rest @ ..] = &arguments[..] else { anyhow::bail!("usage: picture COLUMNS ROWS [light]") };
    let (columns, rows): (u16, u16) = (columns.parse()?, rows.parse()?);
    let (ink, paper) = if rest.is_empty() { ("#d8dce2", "#14171c") } else { ("#1c1f24", "#ffffff") };
    let mut terminal = vt100::Parser::new(rows.try_into()?, columns.try_into()?, 0);
    terminal
        .process(std::io::read_to_string(std::io::stdin())?.trim_end_matches('\n').replace('\n', "\r\n").as_bytes());

    let (mut shapes, mut texts) = (std::collections::BTreeMap::<_, String>::new(), String::new());
    for (row, y) in (0..rows).map(|row| (row, MARGIN + f64::from(row) * CELL.1)) {
        let mut letters = Vec::new();
        for (cell, x) in (0..columns)
            .filter_map(|column| Some((terminal.screen().cell(row, column)?, MARGIN + f64::from(column) * CELL.0)))
        {
            let (front, back) = (colour(cell.fgcolor(), ink), colour(cell.bgcolor(), paper));
            let (front, back) = if cell.inverse() { (back, front) } else { (front, back) };
            let glyph = cell.contents().chars().next().unwrap_or(' ');
            let parts = [(0, &back, (back != paper).then_some([0.0, 0.0, 1.0, 1.0])), (1, &front, shape(glyph))];
            for (layer, fill, [left, top, width, height]) in
                parts.into_iter().filter_map(|(layer, fill, part)| Some((layer, fill, part?)))
            {
                let (x, y, width, height) = (x + left * CELL.0, y + top * CELL.1, width * CELL.0, height * CELL.1);
                write!(
                    shapes.entry((layer, fill.clone())).or_default(),
                    "M{x:.0} {y:.1}h{width:.0}v{height:.1}h-{width:.0}z"
                )?;
            }
            letters.push((shape(glyph).is_none() && glyph != ' ').then_some((x, glyph, (front, cell.bold()))));
        }
        for word in letters.chunk_by(|a, b| {
            a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a.2 == b.2 && a.1.is_ascii() && b.1.is_ascii())
        }) {
            let Some((x, _, (fill, is_bold))) = &word[0] else { continue };
            let text: String = word.iter().flatten().map(|(_, glyph, _)| glyph).collect();
            let (text, weight) = (
                askama::filters::escape(text, askama::filters::Html)?,
                if *is_bold { r#" font-weight="bold""# } else { "" },
            );
            write!(texts, r#"<text x="{x}" y="{}" fill="{fill}"{weight}>{text}</text>"#, y + 13.0)?;
        }
    }
    let (width, height) = (f64::from(columns) * CELL.0 + 2.0 * MARGIN, f64::from(rows) * CELL.1 + 2.0 * MARGIN);
    println!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="DejaVu Sans Mono,Menlo,monospace" font-size="13.29">"#
    );
    println!(r#"<rect width="{width}" height="{height}" rx="6" fill="{paper}"/>"#);
    shapes
        .iter()
        .for_each(|((_, fill), path)| println!(r#"<path fill="{fill}" shape-rendering="crispEdges" d="{path}"/>"#));
    println!("{texts}\n</svg>");
    Ok(())
}
