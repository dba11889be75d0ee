//! What this machine offers.

use farside_providers::Config;

use super::provider::{Device, Provider};
use super::settings::Settings;
use crate::Result;

/// Each provider with its devices on this machine, or with the reason why it has none.
pub fn survey() -> Vec<(Provider, Result<Vec<Device>>)> {
    let look = |provider: Provider| {
        let devices = match provider {
            // Its details show the settings that would be in force.
            Provider::Verbs => Settings::from_environment().and_then(|settings| {
                let Settings { port, gid_index, path, .. } = settings;
                provider.devices_with(&Config { port, gid_index, path, ..Config::default() })
            }),
            _ => provider.devices(),
        };
        (provider, devices)
    };
    use Provider::*;
    [Shm, Verbs, Efa, Cxi, Opx, Tcp, Sockets].map(look).into()
}
