# The fast checks. `.ci/run` runs these and the slower suites.
check:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets -- --deny warnings
    cargo test

# One of: tensorflow python slurm page deploy packages compose
suite name:
    tests/{{ name }}/run

bench *names:
    bench/run {{ names }}

# One of: names hostlists cluster_specs masks cgroups
fuzz target:
    cargo +nightly fuzz run {{ target }} -- -max_total_time=300
