//! Moments as people and PostgreSQL write them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

/// Abbreviations that mean one thing everywhere. `CST` and `IST` do not.
const ABBREVIATIONS: [(&str, i8); 15] = [
    ("UTC", 0),
    ("GMT", 0),
    ("WET", 0),
    ("WEST", 1),
    ("CET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
    ("JST", 9),
    ("EST", -5),
    ("EDT", -4),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{text:?} {cause}: write 2026-03-01T14:30:00Z, '2026-03-01 14:30:00+01' or '2026-03-01 14:30:00 Europe/Berlin'"
)]
pub struct InvalidTime {
    text: String,
    cause: &'static str,
}

pub fn parse(text: &str) -> Result<Timestamp, InvalidTime> {
    let refuse = |cause| InvalidTime { text: text.to_owned(), cause };
    let words = text.trim().trim_matches(['\'', '"']).split_whitespace().collect::<Vec<_>>().join(" ");
    let (clock, zone) = match words.strip_suffix(']') {
        Some(annotated) => annotated.split_once('['),
        None => words.rsplit_once(' '),
    }
    .unwrap_or((&words, ""));
    // As it is; with a blank before the offset; and with a name after it, as `date` and Go print.
    let with_offset = [words.clone(), format!("{clock}{zone}"), clock.replace(" +", "+").replace(" -", "-")];
    if let Some(time) = with_offset.iter().find_map(|text| text.parse().ok()) {
        return Ok(time);
    }
    if !words.ends_with(']') && words.parse::<DateTime>().is_ok() {
        return Err(refuse("has no time zone"));
    }
    let clock: DateTime = clock.trim().parse().map_err(|_| refuse("is not a time"))?;
    let zone = match ABBREVIATIONS.iter().find(|(name, _)| name.eq_ignore_ascii_case(zone)) {
        Some((_, hours)) => TimeZone::fixed(Offset::constant(*hours)),
        None => TimeZone::get(zone).map_err(|_| refuse("has a time zone that is unknown or means several things"))?,
    };
    zone.to_ambiguous_timestamp(clock)
        .unambiguous()
        .map_err(|_| refuse("comes twice or never there, as the clocks change"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_moment() {
        for text in [
            "2026-07-01T12:30:00.5Z",
            "2026-07-01t14:30:00.500+02:00",
            "2026-07-01 14:30:00.5+02",
            " '2026-07-01 18:00:00.5+05:30'\n",
            "2026-07-01 05:30:00.5 -0700",
            "2026-07-01 05:30:00.5 -0700 PDT",
            "2026-07-01 12:30:00.500 UTC",
            "2026-07-01 14:30:00.5 CEST",
            "2026-07-01 13:30:00.5 CET",
            "2026-07-01  14:30:00.5 europe/berlin",
            "2026-07-01T14:30:00.5[Europe/Berlin]",
        ] {
            assert_eq!(parse(text).map(|time| time.to_string()).as_deref(), Ok("2026-07-01T12:30:00.5Z"), "{text:?}");
        }
    }

    #[test]
    fn what_could_mean_two_moments_is_refused() {
        for (text, cause) in [
            ("2026-07-01 14:30:00", "no time zone"),
            ("2026-07-01", "no time zone"),
            ("2026-07-01 14:30:00 IST", "means several things"),
            ("2026-10-25 02:30:00 Europe/Berlin", "twice or never"),
            ("yesterday", "not a time"),
        ] {
            assert!(parse(text).unwrap_err().to_string().contains(cause), "{text:?}");
        }
    }
}
