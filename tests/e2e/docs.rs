//! The manual says what the program does.

use dropoff::model::Metric;
use dropoff::ui::keys::BINDINGS;

use crate::support::*;

fn page(name: &str) -> String {
    std::fs::read_to_string(project_file("docs").join(name)).unwrap()
}

/// Checks the part of a page that is made from the code, or writes it where snapshots are being updated.
fn assert_generated(name: &str, marker: &str, header: &str, rows: impl Iterator<Item = String>) {
    let (text, start) = (page(name), format!("<!-- {marker} -->\n"));
    let (before, rest) = text.split_once(&start).unwrap();
    let rule = "|---".repeat(header.matches('|').count() - 1);
    let wanted = format!(
        "{before}{start}{header}\n{rule}|\n{}{}",
        rows.collect::<String>(),
        &rest[rest.find("<!-- end").unwrap()..]
    );
    if std::env::var("INSTA_UPDATE").as_deref() == Ok("always") {
        std::fs::write(project_file("docs").join(name), &wanted).unwrap();
    }
    assert_eq!(page(name), wanted, "run the tests with INSTA_UPDATE=always");
}

#[test]
fn keys_and_metrics_are_those_of_the_code() {
    assert_generated(
        "dashboard.md",
        "keys",
        "| Keys | Action |",
        BINDINGS.iter().map(|key| format!("| `{}` | {} |\n", key.label, key.help)),
    );
    let row = |metric: &Metric| {
        format!(
            "| {} | `{}` | {:?} | {:?} | {} |\n",
            metric.0,
            metric.name(),
            metric.unit(),
            metric.rollup(),
            metric.help()
        )
    };
    assert_generated("format.md", "metrics", "| Number | Name | Unit | Kind | Meaning |", Metric::ALL.iter().map(row));
}

#[test]
fn the_example_profile_runs_and_every_field_of_its_report_is_documented() {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", page("profiles.md").split("```toml").nth(1).unwrap().split("```").next().unwrap());
    let (report, manual) = (sandbox.record("run p.toml --device host"), page("reports.md"));
    assert_eq!(report["points"].list().iter().map(|point| point["trials"].number()).collect::<Vec<_>>(), [3.0, 3.0]);
    let tables =
        [&report].into_iter().chain(report.as_object().unwrap().values().map(|value| value.get(0).unwrap_or(value)));
    tables
        .filter_map(|value| value.as_object())
        .flat_map(|table| table.keys())
        .for_each(|field| assert_has(&manual, &format!("`{field}`")));
}
