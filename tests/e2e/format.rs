//! The format and the query: what goes in comes out, at every resolution.

use std::sync::Arc;

use dropoff::model::*;
use dropoff::record::{Source, Tape, Writer};
use dropoff::timeline::{Grid, Timeline};
use proptest::prelude::*;

use crate::support::story::{Story, TICK, noise};
use crate::support::*;

/// For one slice: its length, a count, an amount spread back in time, a gauge, and whether a wait holds.
type Step = (Nanos, u64, (Nanos, u64), Option<u64>, bool);

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = (
        MILLISECOND..400 * MILLISECOND,
        0..1u64 << 36,
        (1..30 * SECOND, 0..1u64 << 30),
        proptest::option::of(0..1u64 << 40),
        any::<bool>(),
    );
    proptest::collection::vec(step, 1..700)
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_range_at_any_resolution_holds_what_was_written(steps in steps(), edges in any::<[prop::sample::Index; 2]>(), columns in 2..300usize) {
        let (tape, id) = (Arc::new(Tape::in_memory()), Id(40));
        let (mut writer, mut spans) = (Writer::new(tape.clone()), Vec::new());
        for &(length, count, (back, late), level, waits) in &steps {
            let (span, mut batch) = (Span::new(writer.reached(), writer.reached() + length), Batch::default());
            batch.add(id, Metric::Wakeups, count);
            batch.add_over(id, Metric::Busy, Span::ending(span.end, back), late);
            batch.set(id, Metric::Memory, level);
            batch.set(id, Metric::WaitLock, waits.then_some(Reading::ALWAYS));
            writer.begin(span.end, true);
            writer.apply(Source::Threads, batch);
            writer.commit();
            spans.push(span);
        }
        writer.flush();
        let timeline = Timeline::new(tape);

        let [first, last] = edges.map(|edge| edge.index(steps.len()));
        let within = first.min(last)..=first.max(last);
        let (range, inside) = (spans[first].hull(spans[last]), &steps[within]);
        let totals = timeline.totals(range);
        prop_assert_eq!(totals.amount(id, Metric::Wakeups), inside.iter().map(|step| step.1).sum::<u64>() as f64);
        prop_assert_eq!(totals.amount(id, Metric::WaitLock), inside.iter().filter(|step| step.4).map(|step| step.0).sum::<u64>() as f64);
        let late: f64 = steps.iter().zip(&spans).map(|(&(_, _, (back, late), ..), span)| {
            let over = Span::ending(span.end, back);
            late as f64 * over.overlap(range) as f64 / over.length() as f64
        }).sum();
        assert_near(totals.amount(id, Metric::Busy), late, 10.0 * steps.len() as f64);
        let known: Vec<_> = inside.iter().filter_map(|step| Some((step.0 as f64, step.3? as f64))).collect();
        let level = totals.stat(id, Metric::Memory);
        prop_assert_eq!((level.min(), level.max()), (known.iter().map(|k| k.1).reduce(f64::min), known.iter().map(|k| k.1).reduce(f64::max)));
        if let Some(mean) = level.mean() {
            assert_near(mean, known.iter().map(|(time, value)| time * value).sum::<f64>() / known.iter().map(|k| k.0).sum::<f64>(), 4.0);
        }

        let window = timeline.series(Grid::over(timeline.span(), columns, 1), |_| true);
        for (metric, written) in [(Metric::Wakeups, steps.iter().map(|step| step.1).sum::<u64>()), (Metric::Busy, steps.iter().map(|step| step.2.1).sum())] {
            let read: f64 = window.row(id, metric).unwrap_or_default().iter().map(|stat| stat.amount()).sum();
            assert_near(read, written as f64, written as f64 * 1e-9);
        }
    }

    #[test]
    fn busy_time_is_the_union_of_overlapping_work(spans in proptest::collection::vec((0..3000u64, 1..200u64), 1..120)) {
        let mut story = Story::new(Tape::in_memory(), Mode::Run, 1);
        let [device, stream, kernel] = story.device();
        let (mut is_busy, mut spans) = (vec![false; 3200], spans);
        spans.sort_by_key(|(start, length)| start + length);
        for &(start, length) in &spans {
            while story.now < (start + length) * MILLISECOND {
                story.tick();
            }
            is_busy[start as usize..][..length as usize].fill(true);
            story.ran(stream, kernel, Span::new(start * MILLISECOND, (start + length) * MILLISECOND));
        }
        story.tick();
        let timeline = story.close();
        let totals = timeline.totals(timeline.span());
        assert_near(totals.amount(device, Metric::Busy), is_busy.iter().filter(|&&busy| busy).count() as f64 * 1e6, 1.0);
        prop_assert_eq!(totals.kernels()[0].count, spans.len() as f64);
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_histogram_bucket_is_within_one_percent(bits in 0..64u32, value in any::<u64>()) {
        let duration = value >> bits;
        let bucket = Histogram::bucket_of(duration);
        prop_assert!(bucket < Histogram::BUCKETS);
        prop_assert!(Histogram::middle_of(bucket).abs_diff(duration) <= duration / 128);
    }

    #[test]
    fn shortened_text_is_printable_and_fits(text in ".{0,40}", control in "[\\x00-\\x1f\\x7f-\\x9f]", width in 0..30usize) {
        let short = text::shorten(&format!("{text}{control}{text}"), width);
        prop_assert!(!short.contains(char::is_control));
        prop_assert!(unicode_width::UnicodeWidthStr::width(short.as_str()) <= width + 1);
    }
}

#[test]
fn one_long_kernel_over_many_short_ones_is_counted_once() {
    let mut story = Story::new(Tape::in_memory(), Mode::Run, 1);
    let [device, stream, kernel] = story.device();
    for tick in 0..50 {
        (0..1000).for_each(|launch| {
            story.ran(stream, kernel, Span::ending(tick * TICK + (launch + 1) * 100 * MICROSECOND, 30 * MICROSECOND))
        });
        story.tick();
    }
    story.ran(stream, kernel, Span::new(SECOND, 5 * SECOND));
    story.tick();
    let timeline = story.close();
    let totals = timeline.totals(timeline.span());
    assert_near(totals.amount(device, Metric::Busy), 4.3e9, 1e6);
    assert_eq!(totals.kernels()[0].count, 50_001.0);
    // Spans are thinned to their budget, and the rest is said to be.
    let kept = timeline.activities(timeline.span()).len() as f64;
    assert!(kept <= 10_200.0 && kept + totals.amount(Id::JOB, Metric::ThinnedSpans) == 50_001.0);
}

/// Threads that come and go for `hours`, each using half a CPU for ten seconds.
fn churn(story: &mut Story, hours: u64) {
    let mut thread = story.thread("task");
    for tick in 1..=hours * 36_000 {
        story.spend(thread, 0.5 + 0.1 * noise(tick), 0.0, Wait::Timer);
        story.tick();
        if tick % 100 == 0 {
            story.batch.retire(thread);
            thread = story.thread(&format!("task-{tick}"));
        }
    }
}

#[test]
fn any_moment_of_a_long_recording_knows_its_threads() {
    let sandbox = Sandbox::new();
    let mut story = Story::new(Tape::create(&sandbox.path(FILE)).unwrap(), Mode::Watch, 2);
    churn(&mut story, 2);
    for second in [7_195, 3_333, 15, 5_005] {
        let timeline = Timeline::open(&sandbox.path(FILE)).unwrap();
        let totals = timeline.totals(Span::ending(second * SECOND, SECOND));
        assert_eq!(
            totals.threads().iter().map(|t| t.thread.name.clone()).collect::<Vec<_>>(),
            [format!("task-{}", second / 10 * 100)]
        );
        assert!(timeline.is_growing() && timeline.all::<Thread>().len() < 500, "the whole file was read");
    }
    drop(story);
    let report = sandbox.report();
    assert_eq!((report["threads"].list().len(), &report["complete"]), (720, &false.into()));
    assert_near(report["cpu_s"].number(), 3600.0, 5.0);
}

#[test]
fn a_history_in_memory_forgets_detail_but_saves_whole_totals() {
    let sandbox = Sandbox::new();
    let mut story = Story::new(Tape::in_memory(), Mode::Overview, 2);
    churn(&mut story, 2);
    Writer::save(&story.tape, Arc::new(Tape::create(&sandbox.path(FILE)).unwrap()));
    assert!(sandbox.path(FILE).metadata().unwrap().len() < story.tape.end() * 2 / 3);
    let report = sandbox.report();
    assert_eq!(report["complete"], true);
    assert_near(report["cpu_s"].number(), 3600.0, 5.0);
    let saved = Timeline::open(&sandbox.path(FILE)).unwrap();
    assert_near(saved.totals(Span::new(10 * SECOND, 20 * SECOND)).rate(Id::JOB, Metric::Cpu), 0.5, 0.05);
    assert!(!saved.met_damage());
}
