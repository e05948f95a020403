//! Byte counts as people write and read them.

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;

/// The lowest rate limit that is accepted, in bytes a second. A lower one most likely lacks its unit.
pub const MIN_RATE: u64 = 64 * KIB;

/// Text that is no whole number of bytes.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a size: write a whole number of bytes, or one like 512KiB, 4Mi or 1.5GiB")]
pub struct InvalidSize(String);

/// Parses `4194304`, `4Mi`, `4MiB`, `4 mib` or `1.5GiB`. `4M` and `4MB` are decimal, as in Kubernetes.
pub fn parse(text: &str) -> Result<u64, InvalidSize> {
    let invalid = || InvalidSize(text.to_owned());
    let lowercase = text.trim().to_ascii_lowercase();
    let unit_start = lowercase.find(|character: char| !character.is_ascii_digit() && character != '.');
    let (number, unit) = lowercase.split_at(unit_start.unwrap_or(lowercase.len()));
    let unit_bytes = bytes_in_unit(unit.trim_start()).ok_or_else(invalid)?;
    multiply_exactly(number, unit_bytes).ok_or_else(invalid)
}

/// Takes a unit in lowercase, with or without its final `b`.
fn bytes_in_unit(unit: &str) -> Option<u64> {
    match unit.strip_suffix('b').unwrap_or(unit) {
        "" => Some(1),
        "k" => Some(1_000),
        "m" => Some(1_000_000),
        "g" => Some(1_000_000_000),
        "t" => Some(1_000_000_000_000),
        "ki" => Some(KIB),
        "mi" => Some(MIB),
        "gi" => Some(GIB),
        "ti" => Some(TIB),
        _ => None,
    }
}

/// Multiplies a decimal such as `1.5` without rounding. Gives `None` unless the product is a whole number that fits.
fn multiply_exactly(decimal: &str, factor: u64) -> Option<u64> {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let digits: u64 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len() as u32)?;
    let dividend = u128::from(digits) * u128::from(factor);
    if !dividend.is_multiple_of(divisor) {
        return None;
    }
    u64::try_from(dividend / divisor).ok()
}

/// Formats in the largest binary unit, with one decimal unless the figure is exact.
pub fn format(bytes: u64) -> String {
    for (unit_bytes, unit) in [(TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")] {
        if bytes >= unit_bytes {
            let decimals = if bytes.is_multiple_of(unit_bytes) { 0 } else { 1 };
            return format!("{:.decimals$} {unit}", bytes as f64 / unit_bytes as f64);
        }
    }
    format!("{bytes} B")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_size() {
        for text in ["4194304", "4Mi", "4MiB", " 4 mib\n", "4096KiB", "4.0Mi", "4194304B"] {
            assert_eq!(parse(text), Ok(4 * MIB), "{text:?}");
        }
        assert_eq!(parse("1.5Gi"), Ok(1536 * MIB));
        assert_eq!(parse("200MB"), Ok(200_000_000));
    }

    #[test]
    fn nonsense_is_refused_with_examples() {
        for text in ["", "MiB", "-1", "4 MiBs", "1.2.3", "0.5", "4,096", "99999999999Ti"] {
            assert!(parse(text).unwrap_err().to_string().contains("512KiB"), "{text:?}");
        }
    }

    #[test]
    fn exact_sizes_print_without_decimals() {
        assert_eq!(format(4 * MIB), "4 MiB");
        assert_eq!(format(1536 * MIB), "1.5 GiB");
        assert_eq!(format(12), "12 B");
    }
}
