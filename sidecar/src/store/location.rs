//! A repository's address as the user writes it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// An absolute path.
    Directory(PathBuf),
    /// The prefix has no slash at either end, and may be empty.
    S3 { bucket: String, prefix: String },
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let directory = |path: &str| match std::path::absolute(path) {
            Ok(path) => Ok(Self::Directory(path.components().collect())),
            Err(_) => Err("write s3://bucket/prefix or a directory".to_owned()),
        };
        match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") => s3(rest),
            Some(("file", path)) if path.starts_with('/') => directory(path),
            Some(_) => Err("write s3://bucket/prefix or a directory; an endpoint goes in --s3-endpoint".into()),
            // Taking this typo for a relative path would leave the backups on the local disk.
            None if text.to_ascii_lowercase().starts_with("s3:") => Err("write two slashes: s3://bucket/prefix".into()),
            // So would a bucket's name with no scheme.
            None if !matches!(text.split('/').next(), Some("" | "." | "..")) => {
                Err("write s3://bucket/prefix, or a directory that starts with / or ./".into())
            }
            None => directory(text),
        }
    }
}

fn s3(text: &str) -> Result<Location, String> {
    let (bucket, prefix) = text.split_once('/').unwrap_or((text, ""));
    if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return Err("a bucket's name holds only letters, digits, dots and dashes: s3://bucket/prefix".into());
    }
    let parts: Vec<&str> = prefix.split('/').filter(|part| !part.is_empty()).collect();
    if parts.iter().any(|part| matches!(*part, "." | "..") || part.contains(char::is_control)) {
        return Err("a prefix cannot hold `.`, `..` or control characters".into());
    }
    Ok(Location::S3 { bucket: bucket.to_owned(), prefix: parts.join("/") })
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => write!(f, "{}", path.display()),
            Self::S3 { bucket, prefix } if prefix.is_empty() => write!(f, "s3://{bucket}"),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slashes_and_blanks_do_not_matter() {
        for (text, clean) in [
            ("s3://b/x/y", "s3://b/x/y"),
            ("S3://b//x/y/\n", "s3://b/x/y"),
            ("s3://b/", "s3://b"),
            ("/srv/my backups/", "/srv/my backups"),
            ("file:///srv/b", "/srv/b"),
        ] {
            assert_eq!(text.parse::<Location>().unwrap().to_string(), clean);
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, remedy) in [
            ("s3:/b/x", "two slashes"),
            ("backups/orders", "starts with / or ./"),
            ("https://s3.example.com/b", "--s3-endpoint"),
            ("s3://host:9000/b", "bucket's name"),
            ("s3://b/x/../y", "`..`"),
            ("", "or a directory"),
        ] {
            assert!(text.parse::<Location>().unwrap_err().contains(remedy), "{text}");
        }
    }
}
