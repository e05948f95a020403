//! Lengths of time as people write and read them.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidDuration {
    #[error("{0:?} is not a length of time: write one like 90s, 1h30m, 7d or 4w")]
    Malformed(String),
    #[error("{0:?} could be minutes or months: write minutes as 30min, and months in days, as 180d")]
    Ambiguous(String),
}

/// Parses `90s`, `1h30m`, `7d`, `2 weeks` or `PT1H`. A day has 24 hours.
pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    let span = text.trim().to_ascii_lowercase().parse::<Span>().ok();
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let duration = duration.filter(SignedDuration::is_positive).map(SignedDuration::unsigned_abs);
    duration.ok_or_else(|| InvalidDuration::Malformed(text.to_owned()))
}

/// For how long something is kept, where taking months for minutes would delete it.
pub fn parse_retention(text: &str) -> Result<Duration, InvalidDuration> {
    match text.trim().strip_suffix(['m', 'M']) {
        Some(number) if number.trim().parse::<f64>().is_ok() => Err(InvalidDuration::Ambiguous(text.to_owned())),
        _ => parse(text),
    }
}

/// In the largest unit of which there are at least two, rounded down.
pub fn format(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let unit = [(86_400, "d"), (3600, "h"), (60, "min")].into_iter().find(|(unit, _)| seconds >= 2 * unit);
    unit.map_or(format!("{seconds}s"), |(unit, name)| format!("{}{name}", seconds / unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_time() {
        for text in ["14d", "2w", " 14 Days\n", "336h", "P14D", "1w7d", "335h60m"] {
            assert_eq!(parse_retention(text).map(format).as_deref(), Ok("14d"), "{text:?}");
        }
    }

    #[test]
    fn what_is_unclear_is_refused() {
        for text in ["", "7", "-1d", "0s", "1 month", "soon"] {
            assert_eq!(parse(text), Err(InvalidDuration::Malformed(text.into())));
        }
        assert_eq!(parse("6m"), Ok(Duration::from_secs(360)));
        assert_eq!(parse_retention("6M"), Err(InvalidDuration::Ambiguous("6M".into())));
    }
}
