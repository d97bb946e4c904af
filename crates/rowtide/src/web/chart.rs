//! A line over time, as SVG.

use std::fmt::Write;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

/// The drawing is stretched to its box, so these are only units.
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 100.0;

const SHORTEST_SPAN: SignedDuration = SignedDuration::from_secs(60);

/// A longer silence breaks the line.
const LONGEST_STEP: SignedDuration = SignedDuration::from_secs(25);

/// `points` are oldest first, and `show` gives a value its unit.
pub(super) fn chart(title: &str, points: &[(Timestamp, f64)], show: fn(f64) -> String) -> Markup {
    let end = Timestamp::now();
    let start = points.first().map_or(end, |(time, _)| *time).min(end - SHORTEST_SPAN);
    let top = round_up(points.iter().map(|(_, value)| *value).fold(0.0, f64::max));
    let x = |time: Timestamp| WIDTH * time.duration_since(start).div_duration_f64(end.duration_since(start));
    let (mut line, mut area) = (String::new(), String::new());
    for run in points.chunk_by(|a, b| b.0.duration_since(a.0) <= LONGEST_STEP) {
        let mut steps = String::new();
        for (time, value) in run {
            let _ = write!(steps, "L{:.1} {:.1}", x(*time), HEIGHT * (1.0 - value / top));
        }
        let _ = write!(line, "M{}h0", &steps[1..]);
        let _ = write!(area, "M{:.1} {HEIGHT}{steps}V{HEIGHT}z", x(run[0].0));
    }
    let latest = points.last().filter(|(time, _)| end.duration_since(*time) <= LONGEST_STEP);
    html! {
        figure.chart {
            figcaption { span { (title) } strong { (latest.map_or("–".into(), |(_, value)| show(*value))) } }
            .plot {
                span.top { (show(top)) }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(title) {
                    path.grid d={ "M0 0H" (WIDTH) "M0 " (HEIGHT / 2.0) "H" (WIDTH) "M0 " (HEIGHT) "H" (WIDTH) } {}
                    path.area d=(area) {}
                    path.line d=(line) {}
                }
            }
            .axis { span { (TimeZone::system().to_datetime(start).strftime("%H:%M:%S")) } span { "now" } }
        }
    }
}

/// A round number that leaves some room above.
fn round_up(value: f64) -> f64 {
    let value = (value * 1.15).max(1.0);
    let decade = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 3.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * decade)
        .find(|top| *top >= value)
        .unwrap_or(10.0 * decade)
}
