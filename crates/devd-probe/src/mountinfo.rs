//! Parses `/proc/self/mountinfo`.

pub(crate) struct Mount<'a> {
    /// The directory of the filesystem that is mounted.
    pub(crate) root: String,
    pub(crate) mount_point: String,
    pub(crate) filesystem: &'a str,
    pub(crate) super_options: &'a str,
}

/// Returns the mounts in mount order, skipping malformed lines.
pub(crate) fn parse_mounts(mountinfo: &str) -> impl Iterator<Item = Mount<'_>> {
    mountinfo.lines().filter_map(|line| {
        let (mount_fields, filesystem_fields) = line.split_once(" - ")?;
        let mut paths = mount_fields.split(' ').skip(3).map(unescape_path);
        let mut filesystem_fields = filesystem_fields.split(' ');
        Some(Mount {
            root: paths.next()?,
            mount_point: paths.next()?,
            filesystem: filesystem_fields.next()?,
            super_options: filesystem_fields.nth(1).unwrap_or_default(),
        })
    })
}

fn unescape_path(path: &str) -> String {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}
