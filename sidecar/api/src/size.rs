//! Byte counts as people write and read them.

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;

/// In bytes a second. A lower limit is most likely one that lacks its unit.
pub const MIN_RATE: u64 = 64 * KIB;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a size: write a whole number of bytes, or one like 512KiB, 4Mi or 1.5GiB")]
pub struct InvalidSize(String);

/// Parses `4194304`, `4Mi`, `4MiB`, `4 mib` or `1.5GiB`. `4M` and `4MB` are decimal, as in Kubernetes.
pub fn parse(text: &str) -> Result<u64, InvalidSize> {
    let invalid = || InvalidSize(text.to_owned());
    let lower = text.trim().to_ascii_lowercase();
    let unit_at = lower.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = lower.split_at(unit_at.unwrap_or(lower.len()));
    let unit = unit.trim_start();
    let unit_bytes = match unit.strip_suffix('b').unwrap_or(unit) {
        "" => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "t" => 1_000_000_000_000,
        "ki" => KIB,
        "mi" => MIB,
        "gi" => GIB,
        "ti" => TIB,
        _ => return Err(invalid()),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u64 = format!("{whole}{fraction}").parse().map_err(|_| invalid())?;
    let scale = 10u128.checked_pow(fraction.len() as u32).ok_or_else(invalid)?;
    let scaled = u128::from(digits) * u128::from(unit_bytes);
    if !scaled.is_multiple_of(scale) {
        return Err(invalid());
    }
    u64::try_from(scaled / scale).map_err(|_| invalid())
}

/// Formats in the largest binary unit, with one decimal unless the figure is exact.
pub fn format(bytes: u64) -> String {
    for (unit_bytes, unit) in [(TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")] {
        if bytes >= unit_bytes {
            let decimals = usize::from(!bytes.is_multiple_of(unit_bytes));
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
