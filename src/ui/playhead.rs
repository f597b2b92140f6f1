//! Which moment is shown, at what scale, and how it moves.

use crate::model::units::round_lengths;
use crate::model::{MICROSECOND, Nanos, SECOND, Span};
use crate::timeline::Grid;

const FINEST_STEP: Nanos = 100;
const SPEEDS: [f64; 13] = [0.0001, 0.001, 0.01, 0.1, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 100.0, 600.0, 3600.0];
const NORMAL_SPEED: usize = 5;

#[derive(Clone, Debug)]
pub struct Playhead {
    /// Nothing while it follows the newest sample.
    pub cursor: Option<Nanos>,
    pub is_playing: bool,
    /// A pause hides what is recorded after it, so that the screen holds still.
    horizon: Option<Nanos>,
    speed: usize,
    /// The time in a column; nothing to fit the whole run.
    step: Option<Nanos>,
    /// As it was last drawn.
    pub grid: Grid,
    /// The cursor's column at a zoom, which keeps it in place.
    anchor: Option<u64>,
}

impl Playhead {
    pub fn new(is_growing: bool) -> Self {
        let grid = Grid { start: 0, step: SECOND, columns: 1 };
        Self {
            cursor: (!is_growing).then_some(0),
            is_playing: true,
            horizon: None,
            speed: NORMAL_SPEED,
            step: None,
            grid,
            anchor: None,
        }
    }

    pub fn speed(&self) -> f64 {
        SPEEDS[self.speed]
    }

    pub fn is_zoomed(&self) -> bool {
        self.step.is_some()
    }

    /// The end of what is shown, of a recording that ends at `end`.
    pub fn visible_end(&self, end: Nanos) -> Nanos {
        self.horizon.map_or(end, |horizon| horizon.min(end))
    }

    pub fn time(&self, end: Nanos) -> Nanos {
        self.cursor.unwrap_or(end.saturating_sub(1))
    }

    pub fn seek(&mut self, time: Nanos, end: Nanos) {
        let time = time.min(end.saturating_sub(1));
        self.horizon = Some(self.horizon.filter(|&horizon| time < horizon).unwrap_or(end));
        (self.cursor, self.is_playing) = (Some(time), false);
    }

    pub fn step_by(&mut self, columns: i64, end: Nanos) {
        self.seek(self.time(end).saturating_add_signed(columns.saturating_mul(self.grid.step as i64)), end);
    }

    pub fn go_to_end(&mut self, end: Nanos, is_growing: bool) {
        self.seek(end, end);
        if is_growing {
            (self.cursor, self.is_playing, self.horizon) = (None, true, None);
        }
    }

    pub fn toggle(&mut self, end: Nanos, is_growing: bool) {
        let time = self.time(end);
        match (self.is_playing, time + 1 >= self.visible_end(end)) {
            (true, _) => self.seek(time, end),
            (false, true) if is_growing => self.go_to_end(end, true),
            (false, _) => {
                (self.cursor, self.is_playing, self.horizon) =
                    (Some(if time + 1 >= end { 0 } else { time }), true, None)
            }
        }
    }

    pub fn change_speed(&mut self, by: i32) {
        self.speed = self.speed.saturating_add_signed(by as isize).min(SPEEDS.len() - 1);
    }

    /// Lets real time pass.
    pub fn advance(&mut self, elapsed: Nanos, end: Nanos, is_growing: bool) {
        let Some(cursor) = self.cursor.filter(|_| self.is_playing) else { return };
        let cursor = cursor.saturating_add((elapsed as f64 * self.speed()) as Nanos);
        if cursor < end { self.cursor = Some(cursor) } else { self.go_to_end(end, is_growing) }
    }

    /// How long playing takes to change the screen.
    pub fn frame_time(&self) -> Option<Nanos> {
        (self.is_playing && self.cursor.is_some()).then_some(100_000 * MICROSECOND)
    }

    pub fn zoom(&mut self, inward: i32, end: Nanos) {
        let (step, columns) = (self.grid.step, self.grid.columns as u64);
        self.anchor = Some(self.time(end).saturating_sub(self.grid.start) / step);
        self.step = if inward > 0 {
            Some(round_lengths().take_while(|&finer| finer < step).last().unwrap_or(FINEST_STEP))
        } else {
            round_lengths().find(|&coarser| coarser > step).filter(|coarser| coarser.saturating_mul(columns) < end)
        };
    }

    pub fn fit(&mut self) {
        self.step = None;
    }

    /// Chooses the columns. A chart fills and then jumps, since scrolling would redraw every cell.
    pub fn lay_out(&mut self, columns: usize, end: Nanos, interval: Nanos, is_growing: bool) -> Grid {
        let (count, time, end) = (columns.max(1) as u64, self.time(end), self.visible_end(end));
        let exact = end.div_ceil(count).max(FINEST_STEP);
        // While it grows, the scale changes in steps of about a quarter.
        let steps =
            (6..17).flat_map(|power| [10, 12, 15, 20, 25, 30, 40, 50, 60, 80].map(|tenths| tenths * 10u64.pow(power)));
        let fitting = || {
            if is_growing { steps.clone().find(|&step| step >= interval.max(exact)).unwrap_or(exact) } else { exact }
        };
        let step = self.step.unwrap_or_else(fitting);
        let mut grid =
            Grid { start: if self.step.is_some() { self.grid.start } else { 0 }, step, columns: count as usize };
        let is_lost = !Span::new(grid.start, grid.time_of(columns)).contains(time) || !grid.start.is_multiple_of(step);
        let place = if time < grid.start {
            count * 3 / 4
        } else if self.cursor.is_none() {
            count * 2 / 3
        } else {
            count / 4
        };
        if let Some(column) = self.anchor.take().or(is_lost.then_some(place)).filter(|_| self.step.is_some()) {
            grid.start = (time / step).saturating_sub(column.min(count - 1)) * step;
        }
        self.grid = grid;
        grid
    }
}
