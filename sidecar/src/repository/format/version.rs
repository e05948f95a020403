//! The number of a repository's format.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "u32", try_from = "u32")]
pub enum Format {
    /// Every release reads this.
    #[default]
    First = 1,
    /// This adds frames that have gone through the page transform.
    Second = 2,
}

impl Format {
    /// A new repository gets this format, unless its owner asks for another.
    pub const LATEST: Self = Self::Second;

    pub fn allows_page_transform(self) -> bool {
        self >= Self::Second
    }
}

impl From<Format> for u32 {
    fn from(format: Format) -> Self {
        format as Self
    }
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        let known = [Self::First, Self::Second].into_iter().find(|format| *format as u32 == number);
        known.ok_or_else(|| format!("this release knows formats up to {}", Self::LATEST))
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse::<u32>().map_err(|_| "write a number, such as 2".to_owned())?.try_into()
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        u32::from(*self).fmt(f)
    }
}
