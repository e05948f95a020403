//! Points in time as people and PostgreSQL write them.
//!
//! These times become recovery targets, so text that could mean two different times is refused, and never guessed at.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp};

/// The zone abbreviations that mean one thing everywhere, with their hours east of UTC. `CST` and `IST` do not.
const ZONE_ABBREVIATIONS: [(&str, i8); 15] = [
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

/// Text that does not name exactly one point in time.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{text:?} {cause}: write 2026-03-01T14:30:00Z, '2026-03-01 14:30:00+01', '2026-03-01 14:30:00 Europe/Berlin' or \
     '2 hours ago'"
)]
pub struct InvalidTime {
    text: String,
    cause: &'static str,
}

/// Parses a date and time with an offset, a zone's abbreviation or a zone's name. Quotes around it are ignored.
pub fn parse(text: &str) -> Result<Timestamp, InvalidTime> {
    let invalid = |cause| InvalidTime { text: text.to_owned(), cause };
    let tidy = without_quotes_or_extra_blanks(text);
    let parts = TimeParts::split(&tidy);
    if let Some(time) = parts.parse_with_offset() {
        return Ok(time);
    }

    // The parser of a local time ignores a zone in brackets, so it would accept text that has one.
    let has_zone_in_brackets = tidy.ends_with(']');
    if !has_zone_in_brackets && tidy.parse::<DateTime>().is_ok() {
        return Err(invalid("has no time zone"));
    }
    let local_time: DateTime = parts.local_time.trim().parse().map_err(|_| invalid("is not a time"))?;
    let Some(zone) = find_zone(parts.zone) else {
        return Err(invalid("has a time zone that is unknown or means several things"));
    };
    let candidates = zone.to_ambiguous_timestamp(local_time);
    candidates.unambiguous().map_err(|_| invalid("comes twice or never there, as the clocks change"))
}

/// Works as [`parse`] does, and also takes a time before `now`, such as `2 hours ago`. A day has 24 hours.
pub fn parse_relative_to(text: &str, now: Timestamp) -> Result<Timestamp, InvalidTime> {
    let tidy = without_quotes_or_extra_blanks(text).to_ascii_lowercase();
    if !tidy.ends_with(" ago") {
        return parse(text);
    }
    let earlier = tidy.parse::<Span>().and_then(|span| now.to_zoned_datetime(TimeZone::UTC).checked_add(span));
    earlier.map(|time| time.timestamp()).map_err(|_| InvalidTime { text: text.to_owned(), cause: "is not a time" })
}

fn without_quotes_or_extra_blanks(text: &str) -> String {
    let unquoted = text.trim().trim_matches(['\'', '"']);
    let words: Vec<_> = unquoted.split_whitespace().collect();
    words.join(" ")
}

/// A written time, cut where its zone would begin.
struct TimeParts<'a> {
    whole: &'a str,
    local_time: &'a str,
    /// What is in the final brackets, or else the last word. It is empty if the text is a single word.
    zone: &'a str,
}

impl<'a> TimeParts<'a> {
    fn split(whole: &'a str) -> Self {
        let halves = match whole.strip_suffix(']') {
            Some(before_bracket) => before_bracket.split_once('['),
            None => whole.rsplit_once(' '),
        };
        let (local_time, zone) = halves.unwrap_or((whole, ""));
        Self { whole, local_time, zone }
    }

    /// Gives `None` unless the text has a numeric offset or `Z`.
    fn parse_with_offset(&self) -> Option<Timestamp> {
        // This mends `14:30:00 -0700`.
        let without_blank_before_offset = format!("{}{}", self.local_time, self.zone);
        // This mends `14:30:00 -0700 PDT`, as `date` and Go print it.
        let without_zone_name = self.local_time.replace(" +", "+").replace(" -", "-");
        let mut spellings = vec![self.whole, &without_blank_before_offset];
        // A last word is passed over only as a zone's name. `PM` would change the time.
        let is_half_of_day = ["am", "pm", "a.m.", "p.m."].contains(&self.zone.to_ascii_lowercase().as_str());
        if !is_half_of_day {
            spellings.push(&without_zone_name);
        }
        spellings.into_iter().find_map(|spelling| spelling.parse().ok())
    }
}

/// Looks among the abbreviations first, and then in the tz database.
fn find_zone(name: &str) -> Option<TimeZone> {
    for (abbreviation, offset_hours) in ZONE_ABBREVIATIONS {
        if abbreviation.eq_ignore_ascii_case(name) {
            return Some(TimeZone::fixed(Offset::constant(offset_hours)));
        }
    }
    TimeZone::get(name).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_time() {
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
    fn a_time_may_be_given_as_so_long_ago() {
        let now = parse("2026-07-01T12:00:00Z").unwrap();
        for (text, expected) in [
            ("2 hours ago", Some("2026-07-01T10:00:00Z")),
            (" '1 Hour  30 minutes AGO'", Some("2026-07-01T10:30:00Z")),
            ("90s ago", Some("2026-07-01T11:58:30Z")),
            ("1.5 hours ago", Some("2026-07-01T10:30:00Z")),
            ("2 days ago", Some("2026-06-29T12:00:00Z")),
            ("2026-01-01T00:00:00Z", Some("2026-01-01T00:00:00Z")),
            ("2 hours", None),
            ("-2 hours ago", None),
            ("long ago", None),
            ("19000 years ago", None),
        ] {
            let parsed = parse_relative_to(text, now).ok().map(|time| time.to_string());
            assert_eq!(parsed.as_deref(), expected, "{text:?}");
        }
    }

    #[test]
    fn what_could_mean_two_times_is_refused() {
        for (text, cause) in [
            ("2026-07-01 14:30:00", "no time zone"),
            ("2026-07-01", "no time zone"),
            ("2026-07-01 14:30:00 IST", "means several things"),
            ("2026-10-25 02:30:00 Europe/Berlin", "twice or never"),
            ("2026-07-01 02:30:00+01 PM", "unknown"),
            ("yesterday", "not a time"),
        ] {
            assert!(parse(text).unwrap_err().to_string().contains(cause), "{text:?}");
        }
    }
}
