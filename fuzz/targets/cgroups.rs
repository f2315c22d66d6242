//! No cgroup file content causes a panic or a non-finite quota.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut files = text.split('|');
    let (cgroups, mountinfo, limit_file) = (files.next(), files.next(), files.next());
    let limits = devd_probe::cgroup::read_limits(|path| match path {
        "/proc/self/cgroup" => cgroups.map(String::from),
        "/proc/self/mountinfo" => mountinfo.map(String::from),
        _ => limit_file.map(String::from),
    });
    assert!(limits.cpu_quota.is_none_or(f64::is_finite));
});
