//! The `FARSIDE_` variables.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use tracing_subscriber::EnvFilter;

use crate::error::error;
use crate::{Provider, Result};

/// Ranks do wait minutes for one that reads the input.
const STUCK_AFTER: Duration = Duration::from_secs(300);

/// What the environment asks for. A variable that is empty counts as unset.
#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub(crate) provider: Option<Provider>,
    pub(crate) ranks_per_node: Option<NonZeroUsize>,
    pub(crate) device: Option<String>,
    pub(crate) port: Option<u8>,
    pub(crate) gid_index: Option<u8>,
    pub(crate) link_timeout: Option<Duration>,
    pub(crate) batches: bool,
    pub(crate) flush_reads: bool,
    pub(crate) stats: bool,
    pub(crate) stuck_after: Option<Duration>,
    pub(crate) log: Option<EnvFilter>,
}

impl Settings {
    pub(crate) fn from_environment() -> Result<Self> {
        Self::read(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let variables = Variables(&variable);
        let switch = |name| Ok::<_, crate::Error>(variables.get(name, "")?.map(|Switch(on)| on));
        Ok(Self {
            provider: variables.get("FARSIDE_PROVIDER", "")?,
            ranks_per_node: variables.get("FARSIDE_RANKS_PER_NODE", "; use a number from 1 up")?,
            device: variables.get("FARSIDE_DEVICE", "")?,
            port: variables.get("FARSIDE_PORT", "; use a port number, such as 1")?,
            gid_index: variables.get("FARSIDE_GID_INDEX", "; use a number from 0 to 255")?,
            link_timeout: (variables.get("FARSIDE_LINK_TIMEOUT", "; use a time such as 10s"))?
                .map(|Timeout(time)| time),
            batches: switch("FARSIDE_BATCH")?.unwrap_or(true),
            flush_reads: switch("FARSIDE_FLUSH_READ")?.unwrap_or(false),
            stats: switch("FARSIDE_STATS")?.unwrap_or(false),
            stuck_after: variables
                .get("FARSIDE_STUCK_AFTER", "; use a time such as 30s or 5min, or 0 for never")?
                .map_or(Some(STUCK_AFTER), |Span(time)| (!time.is_zero()).then_some(time)),
            log: variables.get("FARSIDE_LOG", "; use a tracing filter, such as debug")?,
        })
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    /// `cure` follows the parser's own complaint.
    fn get<T: FromStr<Err: Display>>(&self, name: &str, cure: &str) -> Result<Option<T>> {
        let value = (self.0)(name).unwrap_or_default();
        let parse = |value: &str| {
            value.parse().map_err(|cause| error!(Setting, "{name}={value}: {cause}{cure}"))
        };
        Some(value.trim()).filter(|value| !value.is_empty()).map(parse).transpose()
    }
}

struct Switch(bool);

impl FromStr for Switch {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "on" | "true" | "yes" => Ok(Self(true)),
            "0" | "off" | "false" | "no" => Ok(Self(false)),
            _ => Err("neither on nor off; use 1 or 0"),
        }
    }
}

/// A length of time. A bare number counts seconds.
struct Span(Duration);

impl FromStr for Span {
    type Err = humantime::DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let unit = if text.ends_with(|last: char| last.is_ascii_digit()) { "s" } else { "" };
        humantime::parse_duration(&(text.to_ascii_lowercase() + unit)).map(Self)
    }
}

struct Timeout(Duration);

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The kernel counts it in milliseconds, in 31 bits.
        const MAX: Duration = Duration::from_secs(24 * 24 * 60 * 60);
        match text.parse() {
            Ok(Span(time)) if !time.is_zero() && time <= MAX => Ok(Self(time)),
            Ok(_) => Err("it must be above zero, and at most 24 days".into()),
            Err(cause) => Err(format!("{cause}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    fn with(name: &str, value: &str) -> Result<Settings> {
        Settings::read(|asked| (asked == name).then(|| value.to_owned()))
    }

    #[test]
    fn values_work_as_people_type_them() -> Result<()> {
        assert_eq!(with("FARSIDE_PROVIDER", " TCP\r")?.provider, Some(Provider::Tcp));
        assert_eq!(with("FARSIDE_PROVIDER", " ")?.provider, None);
        let named = Provider::Fabric("verbs;ofi_rxm".into());
        assert_eq!(with("FARSIDE_PROVIDER", "Fabric: Verbs;ofi_rxm")?.provider, Some(named));
        assert_eq!(with("FARSIDE_RANKS_PER_NODE", " 2 ")?.ranks_per_node, NonZeroUsize::new(2));
        assert_eq!(with("FARSIDE_DEVICE", "mlx5_0 ")?.device.as_deref(), Some("mlx5_0"));
        assert!(with("FARSIDE_STATS", "Yes")?.stats);
        assert!(!with("FARSIDE_STATS", "OFF")?.stats);
        for (typed, millis) in [("2", 2000), ("0.5", 500), ("500 ms", 500), ("1 Min", 60_000)] {
            let time = with("FARSIDE_STUCK_AFTER", typed)?.stuck_after;
            assert_eq!(time, Some(Duration::from_millis(millis)));
        }
        assert_eq!(with("FARSIDE_STUCK_AFTER", "0")?.stuck_after, None);
        for (time, milliseconds) in [("10", 10_000), ("10s", 10_000), ("500 ms", 500)] {
            let timeout = with("FARSIDE_LINK_TIMEOUT", time)?.link_timeout;
            assert_eq!(timeout, Some(Duration::from_millis(milliseconds)), "{time}");
        }
        Ok(())
    }

    #[test]
    fn a_bad_value_is_named_with_its_cure() {
        for (name, value, cure) in [
            ("FARSIDE_PROVIDER", "ucx", "verbs"),
            ("FARSIDE_PROVIDER", "fabric:", "fabric:NAME"),
            ("FARSIDE_RANKS_PER_NODE", "0", "from 1 up"),
            ("FARSIDE_GID_INDEX", "256", "0 to 255"),
            ("FARSIDE_LINK_TIMEOUT", "soon", "such as 10s"),
            ("FARSIDE_LINK_TIMEOUT", "-1", "such as 10s"),
            ("FARSIDE_LINK_TIMEOUT", "0", "above zero"),
            ("FARSIDE_LINK_TIMEOUT", "1 year", "24 days"),
            ("FARSIDE_STATS", "maybe", "1 or 0"),
            ("FARSIDE_STUCK_AFTER", "soon", "30s"),
            ("FARSIDE_LOG", "farside=loud", "debug"),
        ] {
            let error = with(name, value).unwrap_err();
            let message = error.to_string();
            assert_eq!(error.kind(), ErrorKind::Setting);
            assert!(message.starts_with(&format!("{name}={value}: ")), "{message}");
            assert!(message.contains(cure), "{message}");
        }
    }
}
