//! Many recordings at once: a row for each host, rank and GPU, with the odd one out first.

use std::path::Path;

use crossterm::event::{KeyCode, KeyEvent};
use itertools::Itertools;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Modifier, Style};

use super::chrome::{self, Frame};
use super::keys::{self, Action};
use super::panels::states;
use super::selection::Selection;
use super::theme::{Ink, Theme};
use super::widgets::lanes::{self, Cell, selected};
use super::widgets::{indent, placeholder, put, put_right, put_start};
use super::{Board, Dashboard, Request};
use crate::fleet::{Fleet, Follower, Member};
use crate::model::statistics::median;
use crate::model::units::{clock, counted, or_unknown, percent, significant};
use crate::model::{Nanos, SECOND, Span};
use crate::timeline::Grid;

pub type Opener = Box<dyn Fn(&Path) -> anyhow::Result<Dashboard> + Send>;

pub struct FleetBoard {
    follower: Follower,
    open: Opener,
    theme: Theme,
    selection: Selection,
    opened: Option<Dashboard>,
    message: Option<String>,
    notices: Vec<String>,
    /// Quitting has to ask what becomes of the jobs.
    pub owns_jobs: bool,
    is_asking: bool,
}

struct Row {
    member: usize,
    /// Tells it from the other rows of its member.
    part: usize,
    name: String,
    value: String,
    cells: Vec<Cell>,
    remark: String,
    is_trouble: bool,
}

impl Row {
    fn key(&self, fleet: &Fleet<()>) -> u64 {
        std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, (&fleet.members[self.member].path, self.part))
    }
}

fn mean(values: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    let (sum, count) = values.flatten().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// CPUs, waiting for peers, and the devices' load.
fn traits(member: &Member<()>) -> [Option<f64>; 3] {
    let (moments, devices) = (&member.digest.moments, &member.digest.devices);
    [
        mean(moments.iter().map(|moment| moment.cpus)),
        mean(moments.iter().map(|moment| moment.waiting_for_peers)),
        mean(devices.iter().flat_map(|(_, busy)| busy.iter().copied())),
    ]
}

/// The members: those that died or are blamed, and then by how far each is from the usual one.
fn oddest_first(fleet: &Fleet<()>) -> Vec<usize> {
    let all: Vec<_> = fleet.members.iter().map(traits).collect();
    let usual = [0, 1, 2].map(|which| median(all.iter().filter_map(|traits| traits[which]).collect()));
    let oddness = |index: usize| {
        let apart =
            all[index].iter().zip(usual).filter_map(|(own, usual)| Some(((*own)? - usual?).abs() / usual?.max(1.0)));
        // In coarse steps, so that like rows keep their order.
        (apart.fold(0.0, f64::max) * 10.0) as i64
    };
    let mut order: Vec<_> = (0..all.len()).collect();
    order.sort_by_cached_key(|&index| {
        (!is_blamed(fleet, index), fleet.members[index].death().is_none(), -oddness(index))
    });
    order
}

fn is_blamed(fleet: &Fleet<()>, member: usize) -> bool {
    let mut culprits =
        fleet.findings.iter().filter(|(_, own)| own.is_none()).flat_map(|(finding, _)| &finding.culprits);
    culprits.any(|culprit| culprit.name == fleet.members[member].label)
}

fn rows(fleet: &Fleet<()>, grid: Grid) -> Vec<Row> {
    let column_of = |member: &Member<()>, column: usize| {
        let time = grid.column(column).middle().checked_sub(member.offset).filter(|&time| time < member.end);
        member.digest.grid.column_at(time?)
    };
    let cpus = |member: &Member<()>, column| member.digest.moments[column_of(member, column)?].cpus;
    let order = oddest_first(fleet);
    let hosts = order.iter().copied().into_group_map_by(|&index| &fleet.members[index].machine.host);
    let mut rows = Vec::new();
    for group in order.iter().map(|&index| &fleet.members[index].machine.host).unique().map(|host| &hosts[host]) {
        let (host, members) =
            (&fleet.members[group[0]].machine.host, || group.iter().map(|&index| &fleet.members[index]));
        let has_heading = !host.is_empty() && members().any(|member| member.label != *host);
        if has_heading {
            let sums: Vec<_> = (0..grid.columns)
                .map(|column| members().filter_map(|member| cpus(member, column)).reduce(|a, b| a + b))
                .collect();
            let (top, value) = (sums.iter().flatten().fold(1.0, |top, &sum| sum.max(top)), mean(sums.iter().copied()));
            let cells = sums.into_iter().map(|sum| Some((sum? / top, Ink::ACCENT))).collect();
            let (value, remark) = (
                value.map_or(String::new(), |cpus| format!("{} CPUs", significant(cpus))),
                counted(group.len(), "recording"),
            );
            rows.push(Row { member: group[0], part: 0, name: host.clone(), value, cells, remark, is_trouble: false });
        }
        for (&index, member) in group.iter().zip(members()) {
            let (margin, digest, [mean_cpus, waiting, _]) =
                (if has_heading { " " } else { "" }, &member.digest, traits(member));
            let top = digest.moments.iter().filter_map(|moment| moment.cpus).fold(1.0, f64::max);
            let cell = |column| {
                let moment = digest.moments[column_of(member, column)?];
                let waits = moment.waiting_for_peers.filter(|&share| member.rank().is_some() && share > 0.5);
                let by_state = moment
                    .account
                    .as_ref()
                    .and_then(states::cell)
                    .or(moment.cpus.map(|cpus| (cpus / top, Ink::RUNNING)));
                waits
                    .map(|share| ((1.0 - share).max(0.1), Ink::SPARE))
                    .or(by_state)
                    .or(moment.waiting_for_peers.map(|share| (1.0 - share, Ink::RUNNING)))
            };
            let waiting =
                waiting.filter(|_| member.rank().is_some()).map(|share| format!("waits {}", percent(share.min(1.0))));
            let causes = member.findings.iter().map(|finding| finding.cause.to_string());
            let remarks = is_blamed(fleet, index)
                .then(|| "! holds up the rest".to_owned())
                .into_iter()
                .chain(member.death().map(|how| format!("! {how}")));
            rows.push(Row {
                member: index,
                part: 1,
                name: format!("{margin}{}", member.label),
                value: mean_cpus.map_or(String::new(), |cpus| format!("{} CPUs", significant(cpus))),
                cells: (0..grid.columns).map(cell).collect(),
                remark: remarks.chain(waiting).chain(causes).join(", "),
                is_trouble: is_blamed(fleet, index) || member.death().is_some(),
            });
            rows.extend(digest.devices.iter().enumerate().map(|(place, (device, busy))| Row {
                member: index,
                part: 2 + place,
                name: format!("{margin} {}", device.label()),
                value: or_unknown(mean(busy.iter().copied()), |share| percent(share.min(1.0))),
                cells: (0..grid.columns).map(|column| Some((busy[column_of(member, column)?]?, Ink::KERNEL))).collect(),
                remark: device.name().to_owned(),
                is_trouble: false,
            }));
        }
    }
    rows
}

impl FleetBoard {
    pub fn new(follower: Follower, open: Opener, theme: Theme) -> Self {
        let (selection, notices) = Default::default();
        Self {
            follower,
            open,
            theme,
            selection,
            opened: None,
            message: None,
            notices,
            owns_jobs: false,
            is_asking: false,
        }
    }

    fn open_selected(&mut self) {
        let (fleet, key) = (&self.follower.fleet, self.selection.current());
        let Some(row) =
            rows(fleet, Grid { start: 0, step: 1, columns: 0 }).into_iter().find(|row| Some(row.key(fleet)) == key)
        else {
            return;
        };
        match (self.open)(&fleet.members[row.member].path) {
            Ok(mut dashboard) => {
                dashboard.context.is_in_fleet = true;
                self.opened = Some(dashboard);
            }
            Err(why) => self.message = Some(format!("{why:#}")),
        }
    }

    fn draw_rows(&mut self, area: Rect, buffer: &mut Buffer) {
        let (fleet, theme) = (self.follower.fleet.clone(), self.theme);
        let frame = Frame { theme, area, has_bottom_edge: true, is_focused: true };
        let [list, axis] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(frame.inner());
        let widths = [
            Constraint::Length((area.width / 4).clamp(20, 30)),
            Constraint::Fill(2),
            Constraint::Length((area.width / 4).min(44)),
        ];
        let [labels, plot, remarks] = Layout::horizontal(widths).spacing(1).areas(list);
        let rows = rows(&fleet, Grid::over(Span::new(0, fleet.end()), plot.width.into(), 1));
        let shown = self.selection.show(rows.iter().map(|row| row.key(&fleet)), list.height.into());
        for (row, y) in rows[shown].iter().zip(list.top()..) {
            let line = |area: Rect| Rect { y, height: 1, ..area };
            let style = if row.is_trouble { theme.strong(Ink::TROUBLE) } else { Style::new() };
            let label = style.patch(selected(self.selection.current() == Some(row.key(&fleet))));
            buffer.set_style(line(labels), label);
            super::widgets::put_pair(buffer, line(labels), &row.name, &row.value, label);
            lanes::cells(&row.cells, theme, line(plot), buffer);
            put_start(buffer, line(remarks), &row.remark, if row.is_trouble { style } else { theme.quiet() });
        }
        if rows.is_empty() {
            placeholder(buffer, list, "waiting for the first sample", theme);
        }
        let precision = if fleet.end() < 10 * SECOND { SECOND / 100 } else { SECOND };
        super::widgets::put_pair(
            buffer,
            Rect { y: axis.y, height: axis.height, ..plot },
            "0:00",
            &clock(fleet.end(), precision),
            theme.quiet(),
        );
        let caption: Vec<_> =
            self.selection.extent().into_iter().chain((!rows.is_empty()).then(|| fleet.clocks_in_words())).collect();
        frame.draw("Fleet", &caption, buffer);
    }
}

impl Board for FleetBoard {
    fn advance(&mut self, elapsed: Nanos) -> bool {
        let has_grown = self.follower.refresh();
        self.opened.as_mut().map_or(has_grown, |dashboard| dashboard.advance(elapsed))
    }

    fn frame_time(&self) -> Option<Nanos> {
        self.opened.as_ref()?.frame_time()
    }

    fn press(&mut self, key: KeyEvent) -> Option<Request> {
        self.message = None;
        if std::mem::take(&mut self.is_asking) {
            self.is_asking = key.code != KeyCode::Esc;
            return chrome::answer_to_quitting(key).inspect(|_| self.is_asking = false);
        }
        let action = match self.opened.as_mut().map(|dashboard| dashboard.press(key)) {
            Some(Some(Request::Back)) => return (self.opened = None, None).1,
            Some(Some(Request::Quit)) => Action::Quit,
            Some(_) => return None,
            None => keys::action(key)?,
        };
        match action {
            Action::Quit if self.owns_jobs => self.is_asking = true,
            Action::Quit => return Some(Request::Quit),
            Action::Move(rows) => {
                self.selection.item = self.selection.current();
                self.selection.move_by(rows);
            }
            Action::Page(pages) => self.selection.page_by(pages),
            Action::Start => self.selection.move_by(-(1 << 30)),
            Action::End => self.selection.move_by(1 << 30),
            Action::Open => self.open_selected(),
            Action::Help => {
                self.message = Some(
                    "height: time at work; grey: waiting for other ranks. Enter opens a row, and Esc comes back."
                        .to_owned(),
                )
            }
            _ => {}
        }
        None
    }

    fn draw(&mut self, buffer: &mut Buffer) {
        let (fleet, theme, screen) = (self.follower.fleet.clone(), self.theme, buffer.area);
        if let Some(dashboard) = &mut self.opened {
            dashboard.draw(buffer);
        } else if chrome::has_room(buffer) {
            let verdicts = fleet.findings.iter().take(1).flat_map(|(finding, own)| {
                [format!("{} {}", theme.either('▼', '!'), finding.summary)]
                    .into_iter()
                    .chain(finding.evidence.iter().take(own.is_none().into()).map(|line| format!("  {line}")))
            });
            // A host that is being reached is not yet a trouble.
            let troubles = if self.notices.is_empty() { fleet.troubles() } else { self.notices.clone() };
            let lines: Vec<_> = verdicts
                .chain(troubles.iter().map(|trouble| format!("! {trouble}")))
                .take((screen.height / 4).into())
                .collect();
            let heights = [
                Constraint::Length(1),
                Constraint::Length(lines.len() as u16),
                Constraint::Fill(1),
                Constraint::Length(1),
            ];
            let [top, verdict, body, bottom] = Layout::vertical(heights).areas(screen);
            let is_live = fleet.members.iter().any(|member| member.is_growing);
            let state = format!(
                "{} {} ",
                if is_live { theme.either("● LIVE", "* LIVE") } else { "ENDED" },
                clock(fleet.end(), SECOND)
            );
            put_right(
                buffer,
                top,
                if fleet.members.is_empty() { "" } else { &state },
                theme.strong(if is_live { Ink::RUNNING } else { Ink::ACCENT }),
            );
            put(buffer, top, " dropoff ", theme.strong(Ink::ACCENT).add_modifier(Modifier::REVERSED));
            let title =
                fleet.members.first().filter(|first| !first.job.mode.is_import()).map_or(String::new(), |first| {
                    format!("{}{} {}", theme.dot(), first.job.mode.name(), first.job.title)
                });
            let room = Rect { width: top.width.saturating_sub(16), ..top };
            put(
                buffer,
                indent(room, 10),
                &format!("{}{title}", counted(fleet.members.len(), "recording")),
                Style::new().add_modifier(Modifier::BOLD),
            );
            for (line, row) in lines.iter().zip(verdict.rows()) {
                put_start(
                    buffer,
                    indent(row, 1),
                    line,
                    if line.starts_with(' ') { Style::new() } else { theme.strong(Ink::TROUBLE) },
                );
            }
            self.draw_rows(body, buffer);
            match &self.message {
                Some(message) => put(buffer, indent(bottom, 1), message, theme.strong(Ink::ACCENT)),
                None => {
                    chrome::hints(&[(theme.either("↑↓", "k j"), "select"), ("Enter", "open")], theme, bottom, buffer)
                }
            }
        }
        if self.is_asking {
            chrome::quit_question(theme, buffer);
        }
        if !theme.is_unicode {
            chrome::keep_to_ascii(buffer);
        }
    }

    fn say(&mut self, message: String) {
        self.message = Some(message);
    }

    fn notify(&mut self, notices: Vec<String>) {
        self.opened.iter_mut().for_each(|dashboard| dashboard.notify(notices.clone()));
        self.notices = notices;
    }

    fn job_ended(&mut self) -> bool {
        self.owns_jobs = false;
        self.opened.as_mut().is_some_and(Dashboard::job_ended)
    }
}
