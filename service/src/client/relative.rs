//! Instants that are relative to the present, such as `2 hours ago` and `yesterday 18:00`.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

const DAY_WORDS: [(&str, i64); 2] = [("today", 0), ("yesterday", -1)];

pub enum Relative<'a> {
    /// The span is negative, or zero for `now`.
    Ago(Span),
    /// A day in the caller's time zone, with the rest of the text: a time of day, or nothing.
    Day { days_from_today: i64, time: &'a str },
}

impl<'a> Relative<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim();
        let (word, time) = text.split_once(' ').unwrap_or((text, ""));
        if let Some((_, days)) = DAY_WORDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(word)) {
            return Some(Self::Day { days_from_today: *days, time });
        }
        match text.to_ascii_lowercase().as_str() {
            "now" => Some(Self::Ago(Span::new())),
            words if words.ends_with(" ago") => words.parse().ok().map(Self::Ago),
            _ => None,
        }
    }

    /// The instant as a server reads it. `today` is asked for only if it is needed.
    pub async fn spell(
        self,
        now: Timestamp,
        today: impl Future<Output = anyhow::Result<Date>>,
    ) -> anyhow::Result<String> {
        Ok(match self {
            Self::Ago(span) => now.to_zoned_datetime(TimeZone::UTC).checked_add(span)?.timestamp().to_string(),
            Self::Day { days_from_today, time } => {
                let date = today.await?.checked_add(Span::new().days(days_from_today))?;
                format!("{date} {time}").trim_end().to_owned()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn relative_instants_count_from_the_present() {
        let now = "2025-03-01T10:00:00Z".parse().unwrap();
        for (text, expected) in [
            ("2 hours ago", Some("2025-03-01T08:00:00Z")),
            ("1 Day 30 minutes ago", Some("2025-02-28T09:30:00Z")),
            ("now", Some("2025-03-01T10:00:00Z")),
            ("Yesterday 18:00 +09", Some("2025-02-28 18:00 +09")),
            ("today", Some("2025-03-01")),
            ("2 hours", None),
            ("2025-03-01", None),
        ] {
            let Some(relative) = Relative::parse(text) else {
                assert_eq!(expected, None);
                continue;
            };
            let spelled = relative.spell(now, async { Ok(jiff::civil::date(2025, 3, 1)) }).await.unwrap();
            assert_eq!(Some(spelled.as_str()), expected);
        }
    }
}
