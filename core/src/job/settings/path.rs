//! The settings of a path on an RDMA network.

use std::str::FromStr;

use farside_providers::PathSettings;

use super::variables::Variables;
use crate::Result;

pub(super) fn read(variables: &Variables) -> Result<PathSettings> {
    let class = variables.get("FARSIDE_TRAFFIC_CLASS", "; use a number from 0 to 255")?;
    let level = variables.get("FARSIDE_SERVICE_LEVEL", "; use a number from 0 to 15")?;
    Ok(PathSettings {
        traffic_class: class.map_or(0, |Number::<255>(class)| class as u8),
        service_level: level.map_or(0, |Number::<15>(level)| level as u8),
        pkey: (variables.get("FARSIDE_PKEY", "; use a partition key such as 0x8001")?)
            .map(|Pkey(key)| key),
        mtu_bytes: (variables.get("FARSIDE_MTU", "; use 256, 512, 1024, 2048 or 4096")?)
            .map(|Mtu(bytes)| bytes),
    })
}

/// Decimal, or hexadecimal after `0x`.
struct Number<const MAX: u16>(u16);

impl<const MAX: u16> FromStr for Number<MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let (digits, radix) = text.strip_prefix("0x").map_or((&*text, 10), |digits| (digits, 16));
        match u16::from_str_radix(digits, radix) {
            Ok(number) if number <= MAX => Ok(Self(number)),
            Ok(_) => Err("it is too large".into()),
            Err(cause) => Err(cause.to_string()),
        }
    }
}

/// Tools print these in hexadecimal, so people also leave the `0x` out. Four digits, or any with
/// a letter among them, are taken that way.
struct Pkey(u16);

impl FromStr for Pkey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_hexadecimal = text.len() == 4 || text.contains(char::is_alphabetic);
        match u16::from_str_radix(text, 16) {
            Ok(key) if is_hexadecimal => Ok(Self(key)),
            _ => text.parse().map(|Number::<{ u16::MAX }>(key)| Self(key)),
        }
    }
}

struct Mtu(u16);

impl FromStr for Mtu {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = match text.strip_suffix(['k', 'K']) {
            Some(kib) => kib.parse().map(|Number::<4>(kib)| kib * 1024),
            None => text.parse().map(|Number::<4096>(bytes)| bytes),
        };
        let bytes = bytes.ok().filter(|bytes| bytes.is_power_of_two() && *bytes >= 256);
        bytes.map(Self).ok_or("RDMA has no such MTU")
    }
}
