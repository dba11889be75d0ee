use super::*;
use crate::ErrorKind;

fn with(name: &str, value: &str) -> Result<Settings> {
    Settings::read(vec![(name.into(), value.into())])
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
    for typed in ["106", "0x6a", "0X6A "] {
        assert_eq!(with("FARSIDE_TRAFFIC_CLASS", typed)?.path.traffic_class, 106);
    }
    for (typed, key) in
        [("0x8001", 0x8001), ("8001", 0x8001), ("FFFF", 0xffff), ("32769", 0x8001), ("0x12", 0x12)]
    {
        assert_eq!(with("FARSIDE_PKEY", typed)?.path.pkey, Some(key), "{typed}");
    }
    for typed in ["2048", "2k", "2K"] {
        assert_eq!(with("FARSIDE_MTU", typed)?.path.mtu_bytes, Some(2048));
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
        ("FARSIDE_TRAFFIC_CLASS", "0x100", "0 to 255"),
        ("FARSIDE_SERVICE_LEVEL", "16", "0 to 15"),
        ("FARSIDE_PKEY", "default", "0x8001"),
        ("FARSIDE_MTU", "9000", "2048 or 4096"),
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

#[test]
fn a_misspelt_name_is_given_the_nearest() -> Result<()> {
    for (typed, meant) in [
        ("FARSIDE_PROVDER", "FARSIDE_PROVIDER"),
        ("farside_provider", "FARSIDE_PROVIDER"),
        ("FARSDIE_PROVIDER", "FARSIDE_PROVIDER"),
        ("FAR_SIDE_STATS", "FARSIDE_STATS"),
        ("FARSIDE_TIMEOUT", "FARSIDE_LINK_TIMEOUT"),
        ("FARSIDE_LOG_LEVEL", "FARSIDE_LOG"),
        ("FARSIDE_SEED", "FARSIDE_CHECK_SEED"),
    ] {
        let expected = format!("{typed} is not a setting, and is ignored; the nearest is {meant}");
        assert_eq!(with(typed, "1")?.warnings, [expected]);
    }
    Ok(())
}

#[test]
fn settings_and_the_users_own_variables_earn_no_warning() -> Result<()> {
    for (name, value) in [
        ("FARSIDE_STUCK_AFTER", "1"),
        ("FARSIDE_CHECK_SEED", "1"),
        ("FARSIDE_PROVDER", ""),
        ("FARSIDE_HOME", "/opt/farside"),
        ("FARSIDE_ROOT", "/opt/farside"),
        ("FARSIDE_VERSION", "0.1.0"),
        ("FARSIDE", "farside"),
        ("FI_PROVIDER", "tcp"),
    ] {
        assert_eq!(with(name, value)?.warnings, [""; 0]);
    }
    Ok(())
}

#[test]
fn whatever_asks_for_a_log_gets_one() -> Result<()> {
    let logs = |value| {
        let Settings { log, warnings, .. } = with("FARSIDE_LOG", value)?;
        let is_enabled = |filter: EnvFilter| {
            let logger = tracing_subscriber::fmt().with_env_filter(filter).finish();
            tracing::subscriber::with_default(logger, || tracing::enabled!(tracing::Level::INFO))
        };
        Ok::<_, crate::Error>((log.is_some_and(is_enabled), warnings.len()))
    };
    for value in ["on", "1", "True", "yes", "DEBUG", "farside", "warn, farside=info"] {
        assert_eq!(logs(value)?, (true, 0), "{value}");
    }
    for value in ["debgu", "verbose", "FARSIDE=debug", "my_program=debug"] {
        assert_eq!(logs(value)?, (true, 1), "{value}");
    }
    for value in ["off", "0", "no", "warn", "my_program=debug,farside=off"] {
        assert_eq!(logs(value)?, (false, 0), "{value}");
    }
    Ok(())
}
